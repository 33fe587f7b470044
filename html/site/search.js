// The search box.
"use strict";

{
  const MAX_RESULT_COUNT = 10;
  const input = document.getElementById("search");
  const results = document.getElementById("results");
  const listLinks = () => [...results.querySelectorAll("a")];
  input.addEventListener("input", () => {
    const words = input.value.toLowerCase().split(/\s+/).filter(Boolean);
    const isExact = ([text]) => words.some((word) => text === `Release ${parseVersion(word)}`);
    const matches = SEARCH.filter(([text, , keywords]) => words.every((word) => `${text} ${keywords}`.toLowerCase().includes(word)));
    matches.sort((a, b) => isExact(b) - isExact(a));
    const root = document.documentElement.dataset.root;
    const items = matches.slice(0, MAX_RESULT_COUNT).map(([text, link]) => createElement("li", {}, createElement("a", { href: root + link }, text)));
    results.replaceChildren(...(items.length ? items : [createElement("li", { className: "muted" }, "Nothing matches.")]));
    results.hidden = !words.length;
  });
  input.form.addEventListener("submit", (event) => {
    event.preventDefault();
    listLinks()[0]?.click();
  });
  input.form.addEventListener("keydown", (event) => {
    const offset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (offset) {
      event.preventDefault();
      (listLinks()[listLinks().indexOf(document.activeElement) + offset] ?? input).focus();
    }
    if (event.key === "Escape") results.hidden = true;
  });
  addEventListener("click", () => (results.hidden = true));
  addEventListener("keydown", (event) => {
    if (event.key === "/" && !event.target.matches("input, select")) {
      event.preventDefault();
      input.focus();
    }
  });
}
