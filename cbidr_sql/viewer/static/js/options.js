// How to search: kind, descriptor, distance, count, grouping, and the weight slider.

import { has } from "./collection.js";
import { $, choices, fill } from "./dom.js";
import { emit, on, state } from "./state.js";

const form = $("#options");
const { mode, radius, descriptor, distance, k, group_by: group, same_patient: samePatient } = form.elements;
const slider = $("#weight");
let isWeighted = false; // until the slider moves, the collection's own weights hold

export function optionArguments() {
  const hasImage = Boolean(state.query);
  return {
    mode: hasImage ? mode.value : "nearest",
    radius: mode.value === "range" && radius.value ? radius.valueAsNumber : undefined,
    descriptor: (hasImage && descriptor.value) || undefined,
    distance: (hasImage && distance.value) || undefined,
    k: k.valueAsNumber,
    group_by: group.value || undefined,
    same_patient: samePatient.checked,
    weights: isWeighted ? [(100 - slider.value) / 100, slider.value / 100] : undefined,
  };
}

export function nudgeWeight(steps) {
  if (slider.disabled) return;
  slider.stepUp(steps);
  slider.dispatchEvent(new Event("input"));
}

function showWeight(clinicalShare = slider.value / 100) {
  slider.value = Math.round(100 * clinicalShare);
  $("#image-weight").value = `${100 - slider.value}%`;
  $("#clinical-weight").value = `${slider.value}%`;
  slider.ariaValueText = `image ${100 - slider.value}%, clinical ${slider.value}%`;
}

function offerDistances() {
  const { distances, settings } = state.collection;
  const isFused = !descriptor.value && settings.criteria;
  const suited = isFused ? [] : (distances[descriptor.value || settings.descriptor] ?? []);
  fill(distance, choices([["", descriptor.value === "auto" ? "auto" : "default"], ...suited]));
  distance.disabled = suited.length === 0;
}

on("collection", () => {
  const { settings } = state.collection;
  form.reset();
  const usual = settings.criteria ? "fusion" : (settings.descriptor ?? "none");
  const others = settings.descriptors.filter((name) => name !== usual);
  fill(descriptor, choices([["", usual], ...others, ...(has("label") ? ["auto"] : [])]));
  offerDistances();
  const groups = ["patient", "series"].filter(has);
  fill(group, choices([["", "nothing"], ...groups])).value = has("series") ? "series" : "";
  group.parentElement.hidden = groups.length === 0;
  samePatient.parentElement.hidden = !has("patient");
  samePatient.checked = Boolean(settings.patient) && !has("patient"); // leaving a patient out needs that column
  radius.parentElement.hidden = true;
  isWeighted = false;
  showWeight(settings.weights[1] / (settings.weights[0] + settings.weights[1]));
  $("#balance").hidden = settings.clinical.length === 0;
});

on("results", () => {
  slider.disabled = !state.query;
  if (!isWeighted && state.results.length) showWeight(state.results[0].match.weights[1]);
});

slider.addEventListener("input", () => {
  isWeighted = true;
  showWeight();
  emit("question");
});

form.addEventListener("change", ({ target }) => {
  if (target === descriptor) offerDistances();
  radius.parentElement.hidden = mode.value !== "range";
  if (target.value === "range" && state.results.length) {
    // Distances have no natural scale, so start from those in view.
    const middle = state.results.map(({ match }) => match.image_distance).sort((a, b) => a - b)[
      state.results.length >> 1
    ];
    radius.value = Number((middle * 1.005).toPrecision(3));
  }
  if (form.reportValidity()) emit("question");
});
