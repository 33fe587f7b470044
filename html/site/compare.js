// The compare page. It only looks verdicts up: `asv publish` worked them all out.
"use strict";

{
  const form = document.getElementById("choice");
  const OPPOSITE = { worse: "better", better: "worse", broke: "mended", mended: "broke", "worse on the way": "unconfirmed" };
  const SAID = { apart: "not measured together", "worse on the way": "worse in a release on the way", broke: "fails", failing: "fails on both", mended: "runs again" };
  const SECTIONS = [
    ["Newly failing", ["broke"], "bad", "✕", true],
    ["Still failing", ["failing"], "bad", "✕", true],
    ["Worse", ["worse", "worse on the way"], "bad", "▲", true],
    ["Better", ["better", "mended"], "good", "▼", false],
    ["Not judged", ["noisy", "unconfirmed", "apart"], "calm", "?", false],
    ["Unchanged", ["same"], "calm", "=", false],
  ];
  const SCALES = {
    seconds: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
    bytes: [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]],
  };
  const number = (value) => (value && value < 1e-3 ? value.toExponential(1) : (+value.toPrecision(3)).toLocaleString("en"));

  function quantity(value, unit) {
    if (typeof value !== "number") return value ?? "n/a";
    const [scale, symbol] = SCALES[unit]?.find(([bound]) => value >= bound) ?? SCALES[unit]?.at(-1) ?? [1, ""];
    return `${number(value / scale)} ${symbol}`;
  }

  const expand = (codes) => codes.replace(/(\D)(\d+)/g, (_, code, count) => code.repeat(count));
  const getPairIndex = (i, j, releaseCount) => i * releaseCount - (i * (i + 1)) / 2 + j - i - 1;

  // The initial of CLEAR, REGRESSION or INCONCLUSIVE.
  function getStatus(statuses, i, j, releaseCount) {
    if (i === j) return "C";
    return expand(statuses[i < j ? "upgrade" : "downgrade"])[getPairIndex(Math.min(i, j), Math.max(i, j), releaseCount)];
  }

  function lookUp(series, i, j) {
    if (i > j) {
      const found = lookUp(series, j, i);
      return { ...found, verdict: OPPOSITE[found.verdict] ?? found.verdict, ratio: found.ratio && 1 / found.ratio };
    }
    series.codes ??= expand(series.verdicts);
    const verdict = CODES[i === j ? "s" : series.codes[getPairIndex(i, j, series.values.length)]];
    const [old, now] = [series.values[i], series.values[j]];
    const hasRatio = ["worse", "better"].includes(verdict) && old > 0 && now > 0;
    return { series, verdict, ratio: hasRatio ? now / old : null };
  }

  // A case's metrics share a process, so they fail and run again together.
  function oneFailureEach(found) {
    const told = new Set();
    const isNews = ({ series, verdict }) => !told.has(verdict + series.label) && told.add(verdict + series.label);
    return found.filter((one) => !["broke", "failing", "mended"].includes(one.verdict) || isNews(one));
  }

  function section(title, open, headers, rows) {
    const id = title.split(" ")[0].toLowerCase();
    const head = element("thead", {}, element("tr", {}, ...headers.map((text) => element("th", {}, text))));
    const body = element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells.map((cell) => element("td", {}, ...[cell].flat())))));
    const table = element("div", { className: "scroll", tabIndex: 0 }, element("table", { className: "plain" }, head, body));
    return element("details", { className: "more", id, open: open || isOpen(id) }, element("summary", {}, `${title} (${rows.length})`), table);
  }

  function caseCell(series, releases) {
    const link = element("a", { href: series.link }, series.label);
    return releases ? [link, command(`${series.command} ${releases.map((r) => `v${r}`).join(" ")}`)] : link;
  }

  function answer(found, compared, status, a, b) {
    const having = (...verdicts) => found.filter(({ verdict }) => verdicts.includes(verdict));
    const [worse, broke, better] = [having("worse", "worse on the way"), having("broke"), having("better", "mended")];
    const failing = having("failing").length;
    const heading = {
      C: `✓ No regression from ${a} to ${b}`,
      R: `▲ Check before moving from ${a} to ${b}`,
    }[status] ?? `? No regression is confirmed from ${a} to ${b}, but not every comparison is decided`;
    const undecided = having("noisy", "unconfirmed", "apart").length;
    const unjudged = undecided ? ` ${undecided} could not be judged.` : "";
    const tally = `Of ${compared} series, ${worse.length} got worse and ${better.length} got better.${unjudged} A series is one metric of one case.`;
    const failures = broke.length + failing ? `Cases that began to fail: ${broke.length}. Cases that fail on both: ${failing}.` : "";
    return [element("h2", {}, heading), element("p", {}, tally), element("p", {}, failures)];
  }

  function show(chosen) {
    const [output, details] = ["answer", "details"].map((id) => document.getElementById(id));
    const usable = HISTORIES.filter(({ releases }) => releases.length > 1);
    if (!usable.length) {
      form.hidden = true;
      output.replaceChildren("Comparing needs two recorded releases. Record them with asv run.");
      return;
    }
    const [wantedA, wantedB] = ["a", "b"].map((key) => version(chosen.get(key)));
    const best = usable.find(({ releases }) => releases.includes(wantedA) && releases.includes(wantedB)) ?? usable[0];
    const place = offer(form.on, usable.map((one) => one.place), chosen.get("on"), best.place);
    const { releases, series, statuses } = usable.find((one) => one.place === place);
    const a = offer(form.a, releases, wantedA, releases.at(-2));
    const b = offer(form.b, releases, wantedB, releases.at(-1));
    const metric = offer(form.metric, ["", ...new Set(series.map((one) => one.metric))], chosen.get("metric"), "", "all");
    const absent = [wantedA, wantedB].filter((wanted) => wanted && !releases.includes(wanted));
    tell(absent.length ? `${place} has no results for ${absent.join(" or ")}, so this compares ${a} with ${b}.` : "");
    const [i, j] = [releases.indexOf(a), releases.indexOf(b)];
    const shown = series.filter((one) => !metric || one.metric === metric);
    const everything = shown.map((one) => lookUp(one, i, j));
    const compared = everything.filter(({ verdict }) => !["unknown", "failing"].includes(verdict)).length;
    const size = ({ ratio, series: one }) => Math.abs(Math.log(ratio ?? 1)) + (one.metric === "run" ? 100 : 0);
    const found = oneFailureEach(everything.sort((x, y) => size(y) - size(x)));

    output.replaceChildren(...answer(found, compared, getStatus(statuses[metric], i, j, releases.length), a, b));
    const sections = SECTIONS.map(([title, verdicts, className, mark, open]) => {
      const rows = found.filter(({ verdict }) => verdicts.includes(verdict)).map(({ series: one, verdict, ratio }) => {
        const change = ratio ? `${number(Math.max(ratio, 1 / ratio))}x ${verdict}` : SAID[verdict] ?? verdict;
        const tag = element("span", { className: `tag ${className}` }, `${mark} ${change}`);
        return [caseCell(one, open && i < j && [a, b]), one.metric, tag, ...[i, j].map((k) => one.reasons[releases[k]] ?? quantity(one.values[k], one.unit))];
      });
      return rows.length ? section(title, open, ["Case", "Metric", "Verdict", a, b], rows) : "";
    });
    const cliffs = shown.flatMap((one) =>
      Object.entries(one.cliffs).filter(([, ratios]) => ratios[b]).map(([sibling, ratios]) => [caseCell(one, [b]), `${number(ratios[b])}x slower than ${sibling}`]));
    details.replaceChildren(...sections, cliffs.length ? section(`Cliffs in ${b}`, false, ["Case", "Cliff"], cliffs) : "");
  }

  followAddress(form, show, { recordsAll: true });
}
