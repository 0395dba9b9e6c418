"use strict";
// Names come from users, so they only ever go into text nodes and attributes.

const find = (selector, within = document) => within.querySelector(selector);
const sleep = ms => new Promise(resolve => setTimeout(resolve, ms));
const number = (value, digits = 0) => value.toLocaleString("en", {maximumFractionDigits: digits});
const plural = (count, word) => `${number(count)} ${word}${count === 1 ? "" : "s"}`;
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const same = (one, other) => JSON.stringify(one) === JSON.stringify(other);
// For names as keys: one may be called "constructor".
const byName = (...parts) => Object.assign(Object.create(null), ...parts);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

function figure(tag, attributes = {}, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Left alone if it is the same, so that a selection lasts and a screen reader stays quiet.
function write(target, text) {
  if (target.textContent !== text) target.textContent = text;
  return target;
}

// Moves as few as it can, as an element that moves loses the focus.
function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  children.forEach((child, index) => {
    if (parent.children[index] !== child) parent.insertBefore(child, parent.children[index] ?? null);
  });
}

function offer(select, options, chosen) {
  if (!same([...select.options].map(one => [one.value, one.text]), options)) {
    select.replaceChildren(...options.map(([value, text]) => new Option(text, value)));
  }
  if (select.value !== chosen) select.value = chosen;
}

function address(view, values = {}) {
  const given = new URLSearchParams(Object.entries(values).filter(([, value]) => value));
  return `#${[view, String(given)].filter(Boolean).join("&")}`;
}

// Gives the chosen answer, or null for Escape and for the first button.
function ask(question, ...answers) {
  const dialog = find("#question");
  write(find("p", dialog), question);
  return new Promise(resolve => {
    let chosen = null;
    const button = (text, value) => element("button", {onclick: () => { chosen = value; dialog.close(); }}, text);
    const first = button(answers.length ? "Cancel" : "OK", null);
    find("menu", dialog).replaceChildren(first, ...answers.map(text => button(text, text)));
    dialog.onclose = () => dialog.open || resolve(chosen); // the last question's event may come late
    dialog.showModal();
  });
}

// Gives what `submit` returns, or null if the dialog is dismissed. What it throws is shown there.
// It gets the form's values, and a signal that is aborted if the dialog is dismissed meanwhile.
function fillIn(dialog, submit, problem = "") {
  const form = find("form", dialog), button = find("button.main", form), dismissal = new AbortController();
  write(find(".problem", form), problem);
  button.disabled = false;
  return new Promise(resolve => {
    const end = result => {
      form.onreset = dialog.oncancel = dialog.onclose = null;
      dialog.close();
      form.reset();
      resolve(result);
    };
    const dismiss = form.onreset = dialog.oncancel = () => { dismissal.abort(); end(null); };
    dialog.onclose = () => dialog.open || dismiss(); // the last form's event may come late
    form.onsubmit = async event => {
      event.preventDefault();
      if (button.disabled) return;
      button.disabled = true;
      try {
        const result = await submit(Object.fromEntries(new FormData(form)), dismissal.signal);
        if (!dismissal.signal.aborted) end(result);
      } catch (error) {
        if (dismissal.signal.aborted) return; // the dialog may hold the next form by now
        write(find(".problem", form), error.message);
        button.disabled = false;
      }
    };
    dialog.showModal();
  });
}
