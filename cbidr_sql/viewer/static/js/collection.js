// The open collection: its settings and columns, and the values that its forms offer.

import { get } from "./api.js";
import { h } from "./dom.js";
import { shown } from "./format.js";
import { state } from "./state.js";

const HUES = 8;

export async function loadCollection(name) {
  const about = { collection: name };
  const description = await get("collection", about);
  const columns = new Map(description.columns.map((column) => [column.name, column]));
  const known = new Map();

  function valuesOf(column) {
    if (!known.has(column))
      known.set(column, columns.has(column) ? get("values", { ...about, column }) : Promise.resolve([]));
    return known.get(column);
  }

  const { label, concepts } = description.settings;
  const [labels, vocabulary] = await Promise.all([
    valuesOf(label),
    columns.has(concepts) ? get("vocabulary", about) : {},
  ]);
  return { ...description, name, columns, valuesOf, labels, vocabulary: new Map(Object.entries(vocabulary)) };
}

/** Whether the collection has a column in this role that the caller may read. */
export const has = (role) => state.collection.columns.has(state.collection.settings[role]);

export const conceptName = (concept) => state.collection.vocabulary.get(concept) ?? concept;

export const caseTitle = (id, values) => (typeof values?.file === "string" ? values.file : `Case ${id}`);

export const labelOf = (values) => values?.[state.collection.settings.label];

export function colourOf(label) {
  const place = label == null ? -1 : state.collection.labels.indexOf(String(label));
  return place < 0 ? "var(--dim)" : `var(--hue-${place % HUES})`;
}

export const labelTag = (label) =>
  h(
    "span",
    { class: "label", title: label, style: { "--colour": colourOf(label) } },
    label == null ? "no label" : shown(label),
  );
