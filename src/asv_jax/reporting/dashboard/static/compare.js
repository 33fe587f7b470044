// The compare page. It only looks up verdicts that `asv publish` precomputed.
"use strict";

{
  const form = document.getElementById("choice");
  const OPPOSITE = { worse: "better", better: "worse", newly_failing: "newly_passing", newly_passing: "newly_failing", "worse on the way": "unconfirmed" };
  const VERDICT_LABELS = { disconnected: "not measured together", "worse on the way": "worse in a release on the way", newly_failing: "fails", failing: "fails on both", newly_passing: "runs again" };
  const SECTIONS = [
    ["Newly failing", ["newly_failing"], "bad", "✕", true],
    ["Still failing", ["failing"], "bad", "✕", true],
    ["Worse", ["worse", "worse on the way"], "bad", "▲", true],
    ["Better", ["better", "newly_passing"], "good", "▼", false],
    ["Not judged", ["noisy", "unconfirmed", "disconnected"], "calm", "?", false],
    ["Unchanged", ["same"], "calm", "=", false],
  ];
  const SCALES = {
    seconds: [[1, "s"], [1e-3, "ms"], [1e-6, "µs"], [1e-9, "ns"]],
    bytes: [[1e9, "GB"], [1e6, "MB"], [1e3, "kB"], [1, "B"]],
  };
  const formatNumber = (value) => (value && value < 1e-3 ? value.toExponential(1) : (+value.toPrecision(3)).toLocaleString("en"));

  function formatQuantity(value, unit) {
    if (typeof value !== "number") return value ?? "n/a";
    const [scale, symbol] = SCALES[unit]?.find(([bound]) => value >= bound) ?? SCALES[unit]?.at(-1) ?? [1, ""];
    return `${formatNumber(value / scale)} ${symbol}`;
  }

  const decodeRuns = (codes) => codes.replace(/(\D)(\d+)/g, (_, code, count) => code.repeat(count));
  const getPairIndex = (i, j, releaseCount) => i * releaseCount - (i * (i + 1)) / 2 + j - i - 1;

  // The initial of CLEAR, REGRESSION or INCONCLUSIVE.
  function getStatus(statuses, i, j, releaseCount) {
    if (i === j) return "C";
    return decodeRuns(statuses[i < j ? "upgrade" : "downgrade"])[getPairIndex(Math.min(i, j), Math.max(i, j), releaseCount)];
  }

  function getComparison(series, i, j) {
    if (i > j) {
      const { verdict, ratio } = getComparison(series, j, i);
      return { series, verdict: OPPOSITE[verdict] ?? verdict, ratio: ratio && 1 / ratio };
    }
    series.codes ??= decodeRuns(series.verdicts);
    const verdict = CODES[i === j ? "s" : series.codes[getPairIndex(i, j, series.values.length)]];
    const [previous, current] = [series.values[i], series.values[j]];
    const hasRatio = ["worse", "better"].includes(verdict) && previous > 0 && current > 0;
    return { series, verdict, ratio: hasRatio ? current / previous : null };
  }

  // A case's metrics share a process, so they fail and run again together.
  function deduplicateFailures(comparisons) {
    const seen = new Set();
    const isFirst = ({ series, verdict }) => !seen.has(verdict + series.label) && seen.add(verdict + series.label);
    return comparisons.filter((entry) => !["newly_failing", "failing", "newly_passing"].includes(entry.verdict) || isFirst(entry));
  }

  function createSection(title, open, headers, rows) {
    const id = title.split(" ")[0].toLowerCase();
    const head = createElement("thead", {}, createElement("tr", {}, ...headers.map((text) => createElement("th", {}, text))));
    const body = createElement("tbody", {}, ...rows.map((cells) => createElement("tr", {}, ...cells.map((cell) => createElement("td", {}, ...[cell].flat())))));
    const table = createElement("div", { className: "scroll", tabIndex: 0 }, createElement("table", { className: "plain" }, head, body));
    return createElement("details", { className: "more", id, open: open || isOpen(id) }, createElement("summary", {}, `${title} (${rows.length})`), table);
  }

  function createCaseCell(series, releases) {
    const link = createElement("a", { href: series.link }, series.label);
    return releases ? [link, createCommand(`${series.command} ${releases.map((r) => `v${r}`).join(" ")}`)] : link;
  }

  function createSummary(comparisons, compared, status, a, b) {
    const filterByVerdict = (...verdicts) => comparisons.filter(({ verdict }) => verdicts.includes(verdict));
    const [worse, newlyFailing, better] = [filterByVerdict("worse", "worse on the way"), filterByVerdict("newly_failing"), filterByVerdict("better", "newly_passing")];
    const failing = filterByVerdict("failing").length;
    const heading = {
      C: `✓ No regression from ${a} to ${b}`,
      R: `▲ Check before moving from ${a} to ${b}`,
    }[status] ?? `? No regression is confirmed from ${a} to ${b}, but not every comparison is decided`;
    const undecided = filterByVerdict("noisy", "unconfirmed", "disconnected").length;
    const unjudged = undecided ? ` ${undecided} could not be judged.` : "";
    const totals = `Of ${compared} series, ${worse.length} got worse and ${better.length} got better.${unjudged} A series is one metric of one case.`;
    const failures = newlyFailing.length + failing ? `Cases that began to fail: ${newlyFailing.length}. Cases that fail on both: ${failing}.` : "";
    return [createElement("h2", {}, heading), createElement("p", {}, totals), createElement("p", {}, failures)];
  }

  function render(state) {
    const [output, details] = ["answer", "details"].map((id) => document.getElementById(id));
    const usable = HISTORIES.filter(({ releases }) => releases.length > 1);
    if (!usable.length) {
      form.hidden = true;
      output.replaceChildren("Comparing needs two recorded releases. Record them with asv run.");
      return;
    }
    const [requestedA, requestedB] = ["a", "b"].map((key) => parseVersion(state.get(key)));
    const best = usable.find(({ releases }) => releases.includes(requestedA) && releases.includes(requestedB)) ?? usable[0];
    const machine = setOptions(form.on, usable.map((entry) => entry.place), state.get("on"), best.place);
    const { releases, series, statuses } = usable.find((entry) => entry.place === machine);
    const a = setOptions(form.a, releases, requestedA, releases.at(-2));
    const b = setOptions(form.b, releases, requestedB, releases.at(-1));
    const metric = setOptions(form.metric, ["", ...new Set(series.map((entry) => entry.metric))], state.get("metric"), "", "all");
    const absent = [requestedA, requestedB].filter((requested) => requested && !releases.includes(requested));
    showMessage(absent.length ? `${machine} has no results for ${absent.join(" or ")}, so this compares ${a} with ${b}.` : "");
    const [i, j] = [releases.indexOf(a), releases.indexOf(b)];
    const shown = series.filter((entry) => !metric || entry.metric === metric);
    const allComparisons = shown.map((entry) => getComparison(entry, i, j));
    const compared = allComparisons.filter(({ verdict }) => !["unknown", "failing"].includes(verdict)).length;
    const getSortKey = ({ ratio, series: entry }) => Math.abs(Math.log(ratio ?? 1)) + (entry.metric === "run" ? 100 : 0);
    const comparisons = deduplicateFailures(allComparisons.sort((x, y) => getSortKey(y) - getSortKey(x)));

    output.replaceChildren(...createSummary(comparisons, compared, getStatus(statuses[metric], i, j, releases.length), a, b));
    const sections = SECTIONS.map(([title, verdicts, className, mark, open]) => {
      const rows = comparisons.filter(({ verdict }) => verdicts.includes(verdict)).map(({ series: entry, verdict, ratio }) => {
        const change = ratio ? `${formatNumber(Math.max(ratio, 1 / ratio))}x ${verdict}` : VERDICT_LABELS[verdict] ?? verdict;
        const tag = createElement("span", { className: `tag ${className}` }, `${mark} ${change}`);
        return [createCaseCell(entry, open && i < j && [a, b]), entry.metric, tag, ...[i, j].map((k) => entry.reasons[releases[k]] ?? formatQuantity(entry.values[k], entry.unit))];
      });
      return rows.length ? createSection(title, open, ["Case", "Metric", "Verdict", a, b], rows) : "";
    });
    const cliffs = shown.flatMap((entry) =>
      Object.entries(entry.cliffs).filter(([, ratios]) => ratios[b]).map(([reference, ratios]) => [createCaseCell(entry, [b]), `${formatNumber(ratios[b])}x slower than ${reference}`]));
    details.replaceChildren(...sections, cliffs.length ? createSection(`Cliffs in ${b}`, false, ["Case", "Cliff"], cliffs) : "");
  }

  bindUrlState(form, render, { recordsAll: true });
}
