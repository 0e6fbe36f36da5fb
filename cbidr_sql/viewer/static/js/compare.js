// Query and result side by side: stepping through the results, their facts, and the notes on each.

import { clinicalValues } from "./clinical.js";
import { caseTitle, colourOf, conceptName, has, labelOf, labelTag } from "./collection.js";
import { desk, frameOf, panes } from "./desk.js";
import { $, button, fill, h } from "./dom.js";
import { distance, shown, words } from "./format.js";
import { noteList, recordReading } from "./notes.js";
import { askAboutPart } from "./query.js";
import { agreementSign, markButtons } from "./results.js";
import { askAbout, on, state } from "./state.js";
import { thumbnail } from "./thumbnails.js";

const dialog = $("#compare");
let results = []; // as they were on opening: a late answer must not change what a key marks
let place = null; // of the result in view; null for the query alone

export const comparedResult = () => results[place];

export function stepResult(steps) {
  const next = (place ?? -1) + steps;
  if (results[next]) showResult(next);
}

/** What a reading is about: the slice in view. */
export function readPane(pane) {
  const { noted } = pane.current;
  recordReading(noted, noted.id == null ? state.query.title : `case ${noted.id}`);
}

function searchBy(pane) {
  const { subject, frame } = pane.current;
  return frame ? askAboutPart(subject, { frame: frameOf(pane) }) : askAbout(subject);
}

const line = ([name, value]) => [h("dt", {}, words(name)), h("dd", { title: shown(value) }, shown(value))];

function otherColumns(values) {
  const { clinical, concepts, key } = state.collection.settings;
  const others = Object.entries(values)
    .filter(([name, value]) => value != null && !clinical.includes(name) && name !== key)
    .map(([name, value]) => [name, name === concepts ? value.map(conceptName) : value]);
  const isNested = ([, value]) => typeof value === "object" && !Array.isArray(value);
  return [
    h("h2", {}, "Its other columns"),
    h("dl", {}, others.filter((entry) => !isNested(entry)).map(line)),
    others
      .filter(isNested)
      .map(([name, value]) =>
        h("details", {}, h("summary", {}, words(name)), h("dl", {}, Object.entries(value).map(line))),
      ),
  ];
}

function facts({ match, values, agreement }) {
  const { clinical } = state.collection.settings;
  const asked = clinicalValues();
  const spelled = (name, value) =>
    shown(state.collection.columns.get(name).type === "bool" && value ? value === "true" : value);
  const compared = clinical.filter((name) => name in values);
  return [
    h("h2", {}, `Result ${match.rank}`, h("span", {}, `case ${match.id}`)),
    h(
      "dl",
      {},
      [
        ["score", match.score.toFixed(3)],
        ["image distance", distance(match.image_distance)],
        ["clinical distance", distance(match.clinical_distance)],
      ].map(line),
    ),
    compared.length > 0 &&
      h(
        "table",
        {},
        h("tr", {}, h("td"), h("th", {}, "Query"), h("td"), h("th", {}, "Result")),
        compared.map((name) =>
          h(
            "tr",
            {},
            h("th", {}, words(name)),
            h("td", {}, spelled(name, asked[name])),
            h("td", {}, agreementSign(name, agreement[name])),
            h("td", {}, shown(values[name])),
          ),
        ),
      ),
  ];
}

function showResult(next) {
  place = next;
  const result = comparedResult();
  panes.result.element.hidden = $("#facts").hidden = $("#columns").hidden = !result;
  for (const [n, item] of [...$("#strip").children].entries())
    item.firstChild.ariaCurrent = n === place ? "true" : null;
  desk.activate(result ? panes.result : panes.query);
  if (!result) return;
  const { match, values } = result;
  $("#strip [aria-current]").scrollIntoView({ inline: "nearest" });
  fill(
    panes.result.heading,
    h("b", {}, `Result ${match.rank}`),
    has("label") && labelTag(labelOf(values)),
    h("span", { class: "name" }, caseTitle(match.id, values)),
  );
  fill(
    panes.result.actions,
    state.query && markButtons(match.id),
    button("Search by this", () => searchBy(panes.result)),
  );
  fill($("#facts"), facts(result));
  fill($("#columns"), otherColumns(values));
  panes.result.show({ id: match.id });
}

function showNotes() {
  const inView = Object.entries(panes).filter(([, pane]) => !pane.element.hidden);
  fill(
    $("#pane-notes"),
    inView.map(([name, pane]) =>
      h(
        "section",
        {},
        h(
          "h2",
          {},
          `Notes on the ${name}`,
          button("Record a reading", () => readPane(pane), { class: "link" }),
        ),
        noteList(pane.notes, (region) => {
          desk.activate(pane);
          desk.setDraft(pane, region);
        }),
      ),
    ),
  );
  fill(
    panes.query.actions,
    panes.query.current !== panes.query.home && button("Search by this", () => searchBy(panes.query)),
  );
}

on("compare", (first) => {
  const { query } = state;
  results = state.results;
  fill(
    $("#strip"),
    results.map(({ match, values }, n) =>
      h(
        "li",
        {},
        button([thumbnail(match), h("span", { class: "rank" }, match.rank)], () => showResult(n), {
          "aria-label": `Result ${match.rank}`,
          style: { "--colour": colourOf(labelOf(values)) },
        }),
      ),
    ),
  );
  dialog.showModal();
  desk.reset();
  panes.query.element.hidden = !query;
  if (query) {
    fill(
      panes.query.heading,
      h("b", {}, "Query"),
      query.values && has("label") && labelTag(labelOf(query.values)),
      h("span", { class: "name" }, query.title),
    );
    panes.query.show(query.subject, query.noted);
  }
  showResult(first);
  desk.active.port.focus();
});

addEventListener("hashchange", () => dialog.close());
on("query", () => dialog.close());
on("notes", () => dialog.open && Object.values(panes).forEach((pane) => pane.element.hidden || pane.loadNotes()));
Object.values(panes).forEach((pane) => pane.addEventListener("change", showNotes));
dialog.addEventListener(
  "close",
  () => comparedResult() && $(`#results [data-id="${comparedResult().match.id}"]`)?.focus(),
);
