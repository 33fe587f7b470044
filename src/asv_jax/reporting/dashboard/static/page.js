// Shared by all pages: state stored in the URL fragment, and copyable commands.
"use strict";

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function getUrlState() {
  return new URLSearchParams(location.hash.includes("=") ? location.hash.slice(1) : "");
}

// An empty value removes its key from the URL fragment.
function updateUrlState(changes) {
  const state = getUrlState();
  for (const [name, value] of changes) value ? state.set(name, value) : state.delete(name);
  history.replaceState(null, "", `#${state}`);
}

// Calls `render` now, and whenever the form or the URL changes. Its second argument is true if the URL changed.
function bindUrlState(form, render, { recordsAll = false } = {}) {
  const recordForm = (fields) => {
    updateUrlState([...fields].filter(({ name }) => name).map(({ name, value }) => [name, value]));
    render(getUrlState(), false);
  };
  form?.addEventListener("input", ({ target }) => recordForm(recordsAll ? form.elements : [target]));
  form?.addEventListener("reset", () => setTimeout(() => recordForm(form.elements)));
  form?.addEventListener("submit", (event) => event.preventDefault());
  addEventListener("hashchange", () => render(getUrlState(), true));
  render(getUrlState(), true);
}

function setOptions(select, values, requested, fallback, emptyLabel = "") {
  if (String([...select.options].map(({ value }) => value)) !== String(values) || !select.options.length) {
    select.replaceChildren(...values.map((value) => new Option(value || emptyLabel, value)));
  }
  select.value = values.includes(requested) ? requested : fallback;
  return select.value;
}

function parseVersion(name) {
  return name?.trim().replace(/^(jax-)?v/i, "");
}

function showMessage(text) {
  Object.assign(document.getElementById("message"), { textContent: text, hidden: !text });
}

// The IDs of open lists are stored in the URL fragment, so that the back button restores them.
function listOpenIds() {
  return getUrlState().get("open")?.split(",") ?? [];
}

function isOpen(id) {
  return listOpenIds().includes(id);
}

function setOpen(id, open) {
  if (open !== isOpen(id)) updateUrlState([["open", [...listOpenIds().filter((other) => other !== id), ...(open ? [id] : [])].join()]]);
}

for (const list of document.querySelectorAll("details[id]")) list.open ||= isOpen(list.id);
addEventListener("click", ({ target }) => {
  const list = target.closest("details[id] > summary")?.parentElement;
  if (list) setOpen(list.id, !list.open);
});

// A link within the page works each time that it is followed, and one to an anchor leaves the filters alone.
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link?.hash || link.pathname !== location.pathname || event.ctrlKey || event.metaKey) return;
  const anchor = document.getElementById(link.hash.slice(1));
  if (anchor) {
    event.preventDefault();
    anchor.tabIndex = -1;
    anchor.focus();
    anchor.scrollIntoView();
  } else if (link.hash === location.hash) {
    dispatchEvent(new HashChangeEvent("hashchange"));
  }
});

function createCommand(text) {
  const kbd = createElement("kbd", {}, text);
  const button = createElement("button", { type: "button", ariaLabel: "Copy the command" }, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(kbd); // where the clipboard is refused, the keyboard can copy this
    const isCopied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  });
  return createElement("span", { className: "command" }, kbd, button);
}

for (const kbd of document.querySelectorAll("kbd")) kbd.replaceWith(createCommand(kbd.textContent));

// Where a heat map does not fit, its newest releases matter most.
for (const table of document.querySelectorAll(".heat")) table.parentElement.scrollLeft = table.offsetWidth;
