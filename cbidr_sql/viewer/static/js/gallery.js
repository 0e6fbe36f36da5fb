// Picking a case: the collection's rows, a page at a time.

import { get, lane } from "./api.js";
import { caseTitle, has, labelOf, labelTag } from "./collection.js";
import { $, button, fill, h, message } from "./dom.js";
import { askAbout, emit, on, state } from "./state.js";
import { thumbnail } from "./thumbnails.js";

const PAGE = 24;
const find = $("#find");
let after = null; // the last key shown

const card = ({ id, values }) =>
  h(
    "li",
    { class: "card" },
    h(
      "button",
      { class: "face", "data-id": id, onclick: () => askAbout({ id }) },
      thumbnail({ id }),
      h(
        "span",
        { class: "body" },
        has("label") && labelTag(labelOf(values)),
        h("span", { class: "name", title: caseTitle(id, values) }, caseTitle(id, values)),
      ),
    ),
  );

const load = lane(async (isOvertaken) => {
  const { collection } = state;
  const cases = await get("cases", { text: find.value, after, limit: PAGE });
  if (isOvertaken() || collection !== state.collection) return;
  const isFirst = after === null;
  if (isFirst) fill($("#cases"));
  $("#cases").append(...cases.map(card));
  after = cases.at(-1)?.id ?? after;
  const nothing = find.value
    ? message("No case matches", "Try an id, or part of a file name, label, patient or series.")
    : message(
        "This collection has no cases that you may see",
        "Add images with cbidr import, or insert rows into its table.",
      );
  fill(
    $("#gallery-message"),
    cases.length === PAGE
      ? h("div", { class: "message" }, button("More cases", load))
      : isFirst && !cases.length && nothing,
  );
});

function restart() {
  after = null;
  load();
}

on("gallery", (isShown) => {
  $("#gallery").hidden = !isShown;
  $("#answer").hidden = isShown;
  if (isShown && after === null) load();
});

on("collection", () => {
  find.value = "";
  after = null;
  fill($("#cases"));
});

on("results", ({ asked, error }) => {
  const hasAnswer = Boolean(asked || error || state.query);
  $("#close-gallery").hidden = !hasAnswer;
  emit("gallery", !hasAnswer);
});

find.addEventListener("input", restart);
$("#close-gallery").addEventListener("click", () => emit("gallery", false));
$("#pick-case").addEventListener("click", () => {
  emit("gallery", true);
  find.focus();
});
