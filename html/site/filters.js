// Hides elements that do not match the filters. `data-f` holds an element's tags, and a missing tag matches any filter.
"use strict";

{
  const form = document.getElementById("filters");
  const selects = [...(form?.querySelectorAll("select") ?? [])];
  const items = [...document.querySelectorAll("[data-f]")].map((node) => ({
    node,
    tags: new URLSearchParams(node.dataset.f.replaceAll(";", "&")),
    text: node.matches(".event, .heat tr") ? `${node.textContent} ${node.querySelector("a")?.getAttribute("href")}`.toLowerCase() : null,
  }));

  function matchesFilters({ tags, text }, words) {
    // The URL holds a machine's name, and the tags hold its ID.
    const getTag = (select) => select.selectedOptions[0].dataset.tag ?? select.value;
    const matchesSelect = (select) => !select.value || !tags.has(select.name) || tags.get(select.name) === getTag(select);
    return selects.every(matchesSelect) && (text === null || words.every((word) => text.includes(word)));
  }

  // A long list starts with its first few entries.
  function truncateList(list) {
    const matching = [...list.querySelectorAll(":scope > .event:not([hidden])")];
    const rest = isOpen(list.id) ? [] : matching.slice(list.dataset.first);
    for (const entry of rest) entry.hidden = true;
    list.querySelector(":scope > .ending")?.remove();
    if (rest.length) {
      const more = createElement("button", { type: "button", className: "ending" }, `Show ${rest.length} more`);
      more.addEventListener("click", () => {
        setOpen(list.id, true);
        render(getUrlState(), false);
        rest[0].querySelector("a, button")?.focus();
      });
      list.append(more);
    } else if (!matching.length && list.querySelector(".event")) {
      list.append(createElement("p", { className: "ending muted" }, "Nothing here matches the filters."));
    }
  }

  function render(state, hasUrlChanged) {
    for (const select of selects) {
      select.value = state.get(select.name) ?? "";
      if (select.selectedIndex < 0) select.selectedIndex = 0;
    }
    if (form?.q && form.q.value !== (state.get("q") ?? "")) form.q.value = state.get("q") ?? "";
    const words = (state.get("q") ?? "").toLowerCase().split(/\s+/).filter(Boolean);
    for (const item of items) item.node.hidden = !matchesFilters(item, words);
    for (const list of document.querySelectorAll("[data-first]")) truncateList(list);
    for (const panel of document.querySelectorAll(".panel")) {
      panel.hidden = !panel.querySelector(":is(figure, table):not([hidden])");
    }
    const empty = document.getElementById("no-case");
    if (empty) empty.hidden = Boolean(document.querySelector(".chart:not([hidden])"));
    const target = hasUrlChanged && document.getElementById(`chart-${state.get("chart")}`);
    if (target && (scrollY || target !== document.querySelector(".panel"))) target.scrollIntoView();
  }

  bindUrlState(form, render);
}
