// The results as cards, with a line that says what they are.

import { caseTitle, has, labelOf, labelTag } from "./collection.js";
import { $, button, fill, h, message } from "./dom.js";
import { count, distance, sentence, shown, words } from "./format.js";
import { markOf, showSupport, toggleMark, useFeedback } from "./search.js";
import { emit, on, state } from "./state.js";
import { thumbnail } from "./thumbnails.js";

const MOST_ATTRIBUTES = 6;
const SIGNS = { match: "=", differs: "≠", unknown: "?" };
const MEANINGS = { match: "matches the query", differs: "differs from the query", unknown: "is unknown" };
const list = $("#results");

/** Numbers and dates match if they are in one bin. */
export function agreementSign(name, agreement) {
  const isBinned = agreement === "match" && state.collection.settings.coding[name].edges;
  const meaning = isBinned ? "is in the query's bin" : (MEANINGS[agreement] ?? "is not compared");
  return h(
    "span",
    { class: `sign ${agreement ?? ""}`, role: "img", title: `${words(name)} ${meaning}` },
    isBinned ? "≈" : (SIGNS[agreement] ?? "·"),
  );
}

export function markButtons(id) {
  const mark = (relevant, sign, name) =>
    button(sign, () => toggleMark(id, relevant), {
      title: name,
      "aria-label": name,
      "data-marks": id,
      value: String(relevant),
      "aria-pressed": String(markOf(id) === relevant),
    });
  return h("span", { class: "marks" }, mark(true, "✓", "Relevant"), mark(false, "✕", "Not relevant"));
}

function attributes({ values, agreement }) {
  const names = state.collection.settings.clinical.filter((name) => name in values);
  const line = (name) =>
    h(
      "span",
      { class: "attribute", title: `${words(name)}: ${shown(values[name])}` },
      agreementSign(name, agreement[name]),
      h("span", {}, words(name)),
      h("span", {}, shown(values[name])),
    );
  const rest = names.slice(MOST_ATTRIBUTES);
  return (
    names.length > 0 &&
    h(
      "span",
      { class: "attributes" },
      names.slice(0, MOST_ATTRIBUTES).map(line),
      rest.length > 0 &&
        h(
          "span",
          { class: "rest" },
          rest.map((name) => agreementSign(name, agreement[name])),
        ),
    )
  );
}

function card(result, place) {
  const { match, values } = result;
  const measure = (name, value) => h("span", {}, `${name} `, h("b", {}, distance(value)));
  return h(
    "li",
    { class: "card", onpointerenter: () => emit("point", match.id), onpointerleave: () => emit("point", null) },
    h(
      "button",
      {
        class: "face",
        "data-id": match.id,
        onclick: () => emit("compare", place),
        onfocus: () => emit("point", match.id),
      },
      thumbnail(match),
      h("span", { class: "rank" }, match.rank),
      h(
        "span",
        { class: "body" },
        h(
          "span",
          { class: "headline" },
          has("label") && labelTag(labelOf(values)),
          h("b", { class: "score", title: "Score" }, match.score.toFixed(3)),
        ),
        h("span", { class: "name", title: caseTitle(match.id, values) }, caseTitle(match.id, values)),
        h(
          "span",
          { class: "distances" },
          measure("image", match.image_distance),
          state.collection.settings.clinical.length > 0 && measure("clinical", match.clinical_distance),
        ),
        attributes(result),
      ),
    ),
    state.query && markButtons(match.id),
  );
}

function summary(asked) {
  const { results, support, feedback } = state;
  if (support)
    return [h("b", {}, support.title), button("Back to all results", () => showSupport(null), { class: "link" })];
  if (!results.length) return [];
  const { descriptor, distance: name, image_distance: image } = results[0].match;
  const what = {
    nearest: `The ${count(results.length, "case")} most alike`,
    range: `${results.length === asked.k ? "The best " : ""}${count(results.length, "case")} within ${asked.radius}`,
    diverse: `${count(results.length, "case")} near the query and unlike each other`,
  }[asked.mode];
  const marked = Object.values(feedback).flat().length;
  const how = [
    asked.group_by && `one for each ${asked.group_by}`,
    image == null ? "by clinical data alone" : `${descriptor}, ${name}`,
    marked && `refined by ${count(marked, "mark")}`,
  ];
  return [
    h("span", {}, [what, ...how].filter(Boolean).join(" · ")),
    marked > 0 && button("Undo", () => useFeedback({}), { class: "link" }),
  ];
}

function emptyState(asked, error) {
  const toOverview = h("a", { href: "#page=collections" }, "See the collection's progress");
  const again = () => dispatchEvent(new HashChangeEvent("hashchange")) && emit("question");
  if (error) {
    const advice =
      error.hint ?? (state.query?.error ? "Open another image, or pick a case." : "Change the search, or try again.");
    return message(sentence(error.message), advice, button("Try again", again), error.status === 409 && toOverview);
  }
  if (!asked)
    return state.query?.subject?.id
      ? null
      : message("Describing the image…", "The first one can take a while, as the worker loads its network.");
  if (asked.mode === "range")
    return message(
      "No case lies within this radius",
      "Widen it, or switch to Nearest to see which distances are usual.",
    );
  if (asked.filter && !state.query?.from) return message("No case passes the filters", "Loosen or remove one.");
  return message(
    "There is no case to compare with",
    "Other patients' images show here once the worker has described them.",
    toOverview,
  );
}

on("results", ({ asked, error }) => {
  const focused = list.contains(document.activeElement) && document.activeElement.dataset.id;
  fill(list, state.results.map(card));
  if (focused) $(`[data-id="${focused}"]`, list)?.focus({ preventScroll: true });
  fill($("#summary"), asked && summary(asked));
  fill($("#answer-message"), state.results.length === 0 && emptyState(asked, error));
  $("#export").disabled = $("#show-sql").disabled = !asked || Boolean(error);
});

on("held-up", (problem) => fill($("#answer-message"), message("Waiting for the worker…", sentence(problem))));

on("query", () => list.parentElement.scrollTo(0, 0));

on("marks", () => {
  const pressed = (mark) => state.marks[mark.value === "true" ? "relevant" : "irrelevant"].map(String);
  for (const mark of document.querySelectorAll("[data-marks]"))
    mark.ariaPressed = pressed(mark).includes(mark.dataset.marks);
});

on("point", (id) => {
  for (const element of document.querySelectorAll("#results [data-id], #plot [data-id]")) {
    element.classList.toggle("pointed", element.dataset.id === String(id));
  }
});
