// Annotations and readings as a list, and the form for a reading.

import { call, get, post } from "./api.js";
import { $, button, choices, fill, h, toast } from "./dom.js";
import { explained, shown, when, words } from "./format.js";
import { emit, on, state } from "./state.js";

const SCALES = {
  "BI-RADS": ["0", "1", "2", "3", "4", "4a", "4b", "4c", "5", "6"],
  "Breast density": ["a", "b", "c", "d"],
  Subtlety: ["1", "2", "3", "4", "5"],
  "Lung-RADS": ["0", "1", "2", "3", "4A", "4B", "4X"],
};
const dialog = $("#reading");
const form = $("form", dialog);
const findings = new Map(); // from a name to its field; those once chosen stay for the next reading
let subject = null;

export const signature = () => sessionStorage.getItem("signature");

function entry(kind, note, ...content) {
  async function remove() {
    if (!confirm(`Remove this ${kind}?`)) return;
    await call("DELETE", `notes/${kind}/${note[kind]}`);
    emit("notes");
  }
  const who = note.signature ? `${note.signature} (${note.author})` : note.author;
  return h(
    "li",
    { class: kind },
    content,
    h(
      "p",
      { class: "dim" },
      `${who}, ${when(note.made)} `,
      note.own && button("Remove", remove, { class: "link", "aria-label": `Remove this ${kind}` }),
    ),
  );
}

/** `choose` gets the region of an annotation that is clicked. */
export function noteList({ annotations = [], readings }, choose) {
  if (annotations.length + readings.length === 0) return h("p", { class: "dim" }, "None yet.");
  return h(
    "ul",
    { class: "notes" },
    readings.map((note) =>
      entry(
        "reading",
        note,
        h("b", {}, note.diagnosis),
        h(
          "dl",
          {},
          Object.entries(note.findings).map(([name, value]) => [h("dt", {}, words(name)), h("dd", {}, shown(value))]),
        ),
      ),
    ),
    annotations.map((note) =>
      entry(
        "annotation",
        note,
        button(note.text ?? "Region", () => choose(note.region), { class: "link", title: "Select this region" }),
        note.frame && ` on frame ${note.frame}`,
      ),
    ),
  );
}

export function recordReading(about, title) {
  const { columns, labels, settings } = state.collection;
  subject = about;
  form.reset();
  form.elements.signature.value = signature() ?? "";
  fill($("#reading-title"), `Your reading of ${title}`);
  fill($("#reading-labels"), choices(labels));
  fill($(".error", form));
  const reserved = ["file", "study", settings.key, settings.label, settings.patient, settings.series];
  const own = [...columns.keys()].filter((name) => !reserved.includes(name));
  fill(
    $("#add-finding"),
    choices([["", "choose…"], ...Object.keys(SCALES), ...own.map((name) => [name, words(name)])]),
  );
  dialog.showModal();
}

$("#add-finding").addEventListener("change", async ({ target }) => {
  const name = target.value;
  target.value = "";
  if (!findings.has(name)) {
    const suggestions = h("datalist", { id: `finding-${findings.size}` });
    const isScale = Object.hasOwn(SCALES, name);
    findings.set(
      name,
      isScale ? h("select", {}, choices(["", ...SCALES[name]])) : h("input", { list: suggestions.id }),
    );
    $("#findings").append(h("label", { class: "inline" }, h("span", {}, words(name)), findings.get(name), suggestions));
    if (!isScale) fill(suggestions, choices(await state.collection.valuesOf(name)));
  }
  findings.get(name).focus();
});

form.addEventListener("submit", async () => {
  const { diagnosis, remarks, signature: name } = form.elements;
  const given = [...findings, ["Remarks", remarks]]
    .map(([key, field]) => [key, field.value.trim()])
    .filter(([, value]) => value);
  try {
    await post(
      "readings",
      { diagnosis: diagnosis.value, findings: Object.fromEntries(given), signature: name.value },
      subject,
    );
  } catch (error) {
    return fill($(".error", form), explained(error));
  }
  sessionStorage.setItem("signature", name.value);
  dialog.close();
  toast("The reading is saved.");
  emit("notes");
});

async function showQueryReadings() {
  const { query } = state;
  if (!query?.ready) $("#own").hidden = true;
  const notes = query?.ready && (await get("notes", query.noted));
  if (!notes || query !== state.query) return;
  fill($("#own > div"), noteList({ readings: notes.readings }));
  $("#own").hidden = false;
}

on("query", showQueryReadings);
on("notes", showQueryReadings);
on("collection", () => {
  findings.clear();
  fill($("#findings"));
});
$("#record").addEventListener("click", () => recordReading(state.query.noted, state.query.title));
