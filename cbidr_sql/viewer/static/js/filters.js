// Conditions on any column, as the argument `filter`.

import { conceptName } from "./collection.js";
import { $, button, choices, fill, h } from "./dom.js";
import { words } from "./format.js";
import { emit, on, state } from "./state.js";

const TESTS = {
  is: "is",
  ne: "is not",
  gte: "at least",
  lte: "at most",
  contains: "contains",
  unknown: "is unknown",
  known: "is known",
};
const form = $("#filters");
const lines = new Set();
let made = 0;

function testsFor({ family, type }) {
  if (family === "set" || type.startsWith("json")) return ["contains", "unknown", "known"];
  if (family === "number" || family === "date") return ["gte", "lte", "is", "ne", "unknown", "known"];
  return ["is", "ne", ...(["text", "varchar", "bpchar"].includes(type) ? ["contains"] : []), "unknown", "known"];
}

export function addFilter(name, given = "") {
  const { columns, valuesOf, settings } = state.collection;
  const suggestions = h("datalist", { id: `filter-values-${made++}` });
  const column = h(
    "select",
    { "aria-label": "Column", onchange: offerTests },
    choices([...columns.keys()].map((key) => [key, words(key)])),
  );
  const test = h("select", { "aria-label": "Test", onchange: showOperand });
  const operand = h("input", { "aria-label": "Value", list: suggestions.id });
  const line = { column, test, operand };
  const element = h(
    "div",
    { class: "filter" },
    column,
    test,
    button("×", remove, { class: "quiet", "aria-label": "Remove filter" }),
    operand,
    suggestions,
  );

  function showOperand() {
    operand.hidden = test.value.endsWith("known");
  }
  async function offerTests() {
    const facts = columns.get(column.value);
    fill(test, choices(testsFor(facts).map((key) => [key, TESTS[key]])));
    operand.value = "";
    operand.placeholder = facts.type.startsWith("json") ? '{"key": "value"}' : "value";
    showOperand();
    const values = ["text", "caseless", "set"].includes(facts.family) ? await valuesOf(facts.name) : [];
    fill(
      suggestions,
      choices(values.map((value) => [value, facts.name === settings.concepts ? conceptName(value) : value])),
    );
  }
  function remove() {
    lines.delete(line);
    element.remove();
    emit("question");
  }

  column.value = name ?? (columns.has(settings.label) ? settings.label : column.value);
  offerTests();
  operand.value = given;
  lines.add(line);
  form.append(element);
  if (given) emit("question");
  else column.focus();
}

function operandOf({ column, operand }) {
  if (!state.collection.columns.get(column.value).type.startsWith("json")) return operand.value;
  try {
    return JSON.parse(operand.value);
  } catch {
    throw new Error(`the filter on ${column.value} is not JSON: ${operand.value}`);
  }
}

/** Several "is" on one column mean any of them; all else must hold together. */
export function filterArgument() {
  const filter = new Map();
  for (const line of lines) {
    if (!line.operand.hidden && line.operand.value === "") continue;
    const [name, value] = [line.column.value, line.operand.hidden ? null : operandOf(line)];
    const test = { unknown: "is", known: "ne" }[line.test.value] ?? line.test.value;
    const condition = filter.get(name) ?? (test === "is" ? [] : {});
    if (Array.isArray(condition) !== (test === "is"))
      throw new Error(`${name} has "is" beside another test; remove one of them`);
    if (test === "is") condition.push(value);
    else if (test === "contains" && state.collection.columns.get(name).family === "set")
      (condition.contains ??= []).push(value);
    else if (test !== "ne" && test in condition)
      throw new Error(`${name} has "${TESTS[test]}" twice; remove one of them`);
    else condition[test] = test in condition ? [condition[test], value].flat() : value;
    filter.set(name, condition);
  }
  return filter;
}

on("collection", () => {
  lines.clear();
  fill(form);
});
form.addEventListener("change", () => emit("question"));
$("#add-filter").addEventListener("click", () => addFilter());
