// The upgrade advice. It only looks up text that `asv publish` precomputed.
"use strict";

if (document.getElementById("advice")) {
  const form = document.getElementById("question");
  const allMachines = Object.keys(ADVICE.places);
  const kinds = [...new Set(Object.values(ADVICE.places).flatMap(Object.keys))].sort();
  const defaultRelease = form.from.value;
  const { root } = document.documentElement.dataset; // undefined on a standalone page, which has no site to link to

  function createTable({ own, best, rows }, machine) {
    const createRow = (textIndices) => {
      const [release, ...cells] = textIndices.map((index) => ADVICE.texts[index]);
      const href = `compare.html#${new URLSearchParams({ a: own, b: release, on: machine })}`;
      const first = root === undefined ? release : createElement("a", { href }, release);
      return createElement("tr", { className: release === best ? "best" : "" }, ...[first, ...cells].map((cell) => createElement("td", {}, cell)));
    };
    const head = createElement("thead", {}, createElement("tr", {}, ...ADVICE.columns.map((text) => createElement("th", {}, text))));
    return createElement("table", { className: "plain" }, head, createElement("tbody", {}, ...rows.map(createRow)));
  }

  function render(state) {
    const kind = setOptions(form.work, kinds, state.get("work") ?? "", "", "anything");
    const machines = allMachines.filter((name) => kind in ADVICE.places[name]); // a machine may have only part of the suite
    const machine = setOptions(form.machine, machines, state.get("machine"), machines[0]);
    const advices = ADVICE.places[machine][kind];
    const releases = advices.map(({ own }) => own);
    const requested = parseVersion(state.get("from"));
    const own = setOptions(form.from, releases, requested, releases.includes(defaultRelease) ? defaultRelease : releases[0]);
    for (const select of [form.machine, form.work]) select.parentElement.hidden = select.length < 2;
    showMessage(requested && requested !== own ? `There are no results for ${requested} here, so this advice is for ${own}.` : "");

    const advice = advices[releases.indexOf(own)];
    const [answer, ...reasons] = advice.said;
    document.getElementById("verdict").replaceChildren(createElement("h2", {}, answer), ...reasons.map((text) => createElement("p", {}, text)));
    const options = document.getElementById("options");
    options.hidden = !advice.rows.length;
    options.querySelector(".scroll").replaceChildren(createTable(advice, machine));
  }

  bindUrlState(form, render);
}
