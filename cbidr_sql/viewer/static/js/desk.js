// The two panes and their toolbar: linked zoom, pan and window, presets, and the region that is being drawn.

import { post } from "./api.js";
import { $, choices, fill, toast } from "./dom.js";
import { short } from "./format.js";
import { attachGestures } from "./gestures.js";
import { signature } from "./notes.js";
import { FITTED, Pane } from "./pane.js";
import { askAboutPart } from "./query.js";
import { emit } from "./state.js";
import { CT_PRESETS } from "./tones.js";

const [preset, widthField, levelField, linked, regionForm] = [
  "#preset",
  "#window-width",
  "#window-level",
  "#linked",
  "#region",
].map((id) => $(id));

export const panes = { query: new Pane("query"), result: new Pane("result") };
const both = Object.values(panes);
const moving = (pane) => (linked.checked ? both : [pane]);

export const desk = {
  active: panes.query, // the pane that keys and fields act on

  tool: () => $("#tools :checked").value,

  activate(pane) {
    desk.active = pane;
    both.forEach((other) => other.element.classList.toggle("active", other === pane));
    showFields();
  },

  setView: (pane, view) => moving(pane).forEach((other) => other.setView(view)),

  /** Hounsfield units are the same in both panes. Other scales move alike, each from its own window. */
  setWindow(pane, window) {
    for (const other of moving(pane).filter(({ picture }) => picture)) {
      const [from, to] = [pane.tones.own, other.tones.own];
      const scale = to.width / from.width;
      const shift = (level) => (level - from.level) * (pane.tones.isInverted === other.tones.isInverted ? 1 : -1);
      const isSame = !window || other === pane || (pane.units === "HU" && other.units === "HU");
      other.setWindow(
        isSame ? window : { width: window.width * scale, level: to.level + shift(window.level) * scale },
      );
    }
    showFields();
  },

  /** 0 is the file's own window. */
  usePreset(place) {
    const [width, level] = Object.values(CT_PRESETS)[place - 1] ?? [];
    if (desk.active.picture && (!width || desk.active.units === "HU"))
      desk.setWindow(desk.active, width ? { width, level } : null);
  },

  setDraft(pane, region) {
    pane.setDraft(region);
    regionForm.elements.region.value = region;
  },

  reset() {
    for (const pane of both) {
      pane.setView(FITTED);
      pane.window = null;
    }
  },
};

function showFields() {
  const pane = desk.active;
  preset.disabled = widthField.disabled = levelField.disabled = !pane.picture;
  regionForm.elements.region.value = pane.draft;
  fill($("#region-owner"), pane === panes.query ? "on the query" : "on the result");
  if (!pane.picture) return;
  const { width, level } = pane.windowInForce;
  [widthField.value, levelField.value] = [short(width), short(level)];
  const named = ["As stored", ...(pane.units === "HU" ? Object.keys(CT_PRESETS) : [])];
  const place = pane.window ? Object.values(CT_PRESETS).findIndex(([w, l]) => w === width && l === level) + 1 || -1 : 0;
  fill(preset, choices([...named.entries(), ...(place < 0 ? [[-1, "Custom"]] : [])])).value = place;
}

/** A picture that opens beside a windowed one takes its window. */
function joinWindow(pane) {
  const other = both.find((other) => other !== pane);
  if (linked.checked && other.picture && other.window && !other.element.hidden) desk.setWindow(other, other.window);
}

/** Null for a file of one frame. */
export const frameOf = ({ picture }) => (picture?.frames > 1 ? picture.frame : null);

regionForm.addEventListener("submit", async ({ submitter }) => {
  const pane = desk.active;
  const { region, text } = regionForm.elements;
  const part = { region: region.value, frame: frameOf(pane) };
  if (submitter.value === "search") return askAboutPart(pane.current.subject, part);
  await post("annotations", { ...part, text: text.value, signature: signature() }, pane.current.noted);
  text.value = "";
  desk.setDraft(pane, "");
  toast("The annotation is saved.");
  emit("notes");
});
regionForm.elements.region.addEventListener("input", ({ target }) => desk.active.setDraft(target.value));

for (const field of [widthField, levelField]) {
  field.addEventListener("change", () => {
    const window = { width: widthField.valueAsNumber, level: levelField.valueAsNumber };
    if (window.width > 0 && Number.isFinite(window.level)) desk.setWindow(desk.active, window);
  });
}
preset.addEventListener("change", () => desk.usePreset(Number(preset.value)));
linked.addEventListener("change", () => desk.setView(desk.active, desk.active.view));
$("#fit").addEventListener("click", () => desk.setView(desk.active, FITTED));

for (const pane of both) {
  attachGestures(pane, desk);
  for (const name of ["pointerdown", "focusin"]) pane.element.addEventListener(name, () => desk.activate(pane), true);
  pane.addEventListener("change", () => pane === desk.active && showFields());
  pane.addEventListener("open", () => joinWindow(pane));
  $("#panes").append(pane.element);
}
