// The clinical form, made from the collection's attributes. An empty field leaves its attribute out.

import { $, button, choices, fill, h } from "./dom.js";
import { shown, words } from "./format.js";
import { emit, on, state } from "./state.js";

const MOST_CHOICES = 40; // beyond them, a field is typed into
const form = $("#clinical");
let fields = new Map(); // from a name to { element, read, write }

const text = (value) => (value == null ? "" : String(value));

function typedField(attributes) {
  const element = h("input", { placeholder: "unknown", ...attributes });
  return { element, read: () => element.value.trim() || null, write: (value) => (element.value = text(value)) };
}

function chosenField(list) {
  const element = h("select", {}, choices([["", "unknown"], ...list]));
  function write(value) {
    element.value = text(value);
    if (element.selectedIndex < 0) element.append(new Option(text(value), text(value), false, true));
  }
  return { element, read: () => element.value || null, write };
}

function suggestedField(list, id) {
  const field = typedField({ list: id });
  return { ...field, element: [field.element, h("datalist", { id }, choices(list))] };
}

/** The empty set is an answer, "none", and differs from unknown. */
function setField(list) {
  const [chips, adder] = [h("span", { class: "chips" }), h("select")];
  let members = null;
  function write(value) {
    members = value?.map(String) ?? null;
    const remove = (member) => () => change(members.length > 1 ? members.filter((other) => other !== member) : null);
    const chip = (member) =>
      button(member ?? "none", remove(member), { class: "chip", title: `Remove ${member ?? "none"}` });
    fill(chips, members && (members.length ? members : [null]).map(chip));
    const others = list.map((member, place) => [place, member]).filter(([, member]) => !members?.includes(member));
    fill(adder, choices([["", members ? "add…" : "unknown"], ...others, ["none", "(none of these)"]]));
  }
  function change(value) {
    write(value);
    emit("question");
  }
  adder.addEventListener("change", () => write(adder.value === "none" ? [] : [...(members ?? []), list[adder.value]]));
  return { element: [adder, chips], read: () => members, write };
}

async function fieldFor(name, place, { settings, columns, valuesOf }) {
  const { kind, order } = settings.coding[name];
  const { type } = columns.get(name);
  if (type === "bool")
    return chosenField([
      ["true", "yes"],
      ["false", "no"],
    ]);
  if (kind === "number") return typedField({ type: "number", step: "any" });
  if (kind === "date") return typedField(type === "date" ? { type } : { placeholder: "YYYY-MM-DD" });
  if (kind === "bits") return typedField({ pattern: "[01]+" });
  const list = order?.map(String) ?? (await valuesOf(name));
  if (kind === "set") return setField(list);
  return list.length > MOST_CHOICES ? suggestedField(list, `values-${place}`) : chosenField(list);
}

/** Made before a collection opens, so that a query can fill them at once. */
export async function clinicalFields(collection) {
  const names = collection.settings.clinical.filter((name) => collection.columns.has(name));
  const made = new Map();
  for (const [place, name] of names.entries()) made.set(name, await fieldFor(name, place, collection));
  return made;
}

export function fillClinical(values, origin = "") {
  fields.forEach((field, name) => field.write(values[name]));
  fill($("#clinical-source"), origin);
}

export const clinicalValues = () => Object.fromEntries([...fields].map(([name, field]) => [name, field.read()]));

/** The argument `clinical`: for a case, only what differs from its row, less what the caller may not read. */
export function clinicalArgument() {
  const stored = state.query?.subject?.id ? state.query.values : null;
  const asText = (value) => (value == null ? null : JSON.stringify([value].flat().map(shown)));
  const given = state.collection.settings.clinical.flatMap((name) => {
    if (!fields.has(name)) return stored ? [[name, null]] : [];
    const [value, own] = [fields.get(name).read(), stored?.[name]];
    return asText(value) === asText(typeof own === "boolean" ? String(own) : own) ? [] : [[name, value]];
  });
  return given.length ? Object.fromEntries(given) : undefined;
}

on("collection", () => {
  fields = state.collection.fields;
  fill(
    form,
    [...fields].map(([name, field]) =>
      h("label", { class: "inline" }, h("span", { title: name }, words(name)), field.element),
    ),
  );
  $("#clinical-section").hidden = fields.size === 0;
});

form.addEventListener("change", () => form.reportValidity() && emit("question"));
