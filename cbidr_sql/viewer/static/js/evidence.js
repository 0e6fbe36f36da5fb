// What the similar cases suggest: a diagnosis, a second opinion and concepts. Each opens the cases behind it.

import { lane, post } from "./api.js";
import { colourOf, conceptName, has } from "./collection.js";
import { $, button, fill, h } from "./dom.js";
import { addFilter } from "./filters.js";
import { chance, count, explained, percent } from "./format.js";
import { question, showSupport } from "./search.js";
import { on, state } from "./state.js";

const MOST_BARS = 8;
const CUT_OUT = "A region is compared with whole images here, so this may be far off.";
const note = (text) => h("p", { class: "dim" }, text);

const trainedOn = (row) =>
  row.trained_on && h("p", { class: "warning" }, "It has learned from this image or patient, so it is too sure.");

function bar(name, share, ids, colour, title) {
  return button(
    [
      h("span", {}, name),
      h("b", {}, chance(share)),
      h("span", { class: "meter", style: { "--share": percent(share), "--colour": colour } }),
    ],
    () => showSupport({ title, ids: ids.slice(0, 200) }),
    { class: "bar", title: `${name}: show its ${count(ids.length, "case")}`, disabled: ids.length === 0 },
  );
}

const fewBars = (bars) => [
  bars.slice(0, MOST_BARS),
  bars.length > MOST_BARS &&
    h("details", {}, h("summary", {}, `${bars.length - MOST_BARS} more`), bars.slice(MOST_BARS)),
];

const diagnosis = (rows) =>
  rows.length === 0
    ? note("No labelled case is among the candidates.")
    : [
        fewBars(
          rows.map((row) =>
            bar(
              row.label,
              row.probability,
              row.ids,
              colourOf(row.label),
              `The cases of “${row.label}” most like the query`,
            ),
          ),
        ),
        !rows[0].calibrated && note("Not calibrated for this search: read these as an order, not as risks."),
        trainedOn(rows[0]),
      ];

const opinion = ([row]) =>
  !row
    ? note("No labelled case is among the candidates.")
    : [
        bar(
          row.label,
          row.certainty,
          row.ids,
          colourOf(row.label),
          `The cases behind the second opinion, “${row.label}”`,
        ),
        note(
          `${row.votes} of the ${row.ids.length} nearest by ${row.descriptor} and ${row.distance}, which suit “${row.predicted}”. The bar is the certainty.`,
        ),
        trainedOn(row),
      ];

function concept({ concept: tag, score, ids }) {
  const name = conceptName(tag);
  const keep = () => addFilter(state.collection.settings.concepts, tag);
  return h(
    "div",
    { class: "concept" },
    bar(name, score, ids, "var(--accent)", `The cases that “${name}” came from`),
    button("filter", keep, { class: "link", "aria-label": `Filter by ${name}` }),
  );
}

const PANELS = {
  diagnose: { applies: () => has("label"), draw: diagnosis },
  opinion: { applies: () => has("label") && state.query && state.collection.learned, draw: opinion },
  concepts: {
    applies: () => has("concepts") && state.query,
    draw: (rows) =>
      rows.length ? [fewBars(rows.map(concept)), trainedOn(rows[0])] : note("The similar cases suggest no concept."),
  },
};

let asked = null;
let answered = null;

const refresh = lane(async (isOvertaken) => {
  for (const [name, panel] of Object.entries(PANELS)) {
    if (!asked || !panel.applies()) continue;
    const answer = await post(`ask/${name}`, asked).catch((error) => ({ error }));
    if (isOvertaken()) return;
    state.statements[name] = answer.sql;
    fill(
      $(`#${name} > div`),
      state.query?.isCutOut && h("p", { class: "warning" }, CUT_OUT),
      answer.error ? h("p", { class: "error" }, explained(answer.error)) : panel.draw(answer.rows),
    );
    $(`#${name}`).ariaBusy = false;
  }
});

on("results", (outcome) => {
  // How the results are weighted, picked or filtered must not sway a suggestion, or ask for it again.
  const { weights, mode, radius, k, group_by, ...rest } =
    outcome.asked && !outcome.error ? (question({ isFiltered: false }) ?? {}) : {};
  asked = rest.collection ? rest : null;
  if (JSON.stringify(asked) === answered) return;
  answered = JSON.stringify(asked);
  for (const [name, panel] of Object.entries(PANELS)) {
    delete state.statements[name];
    $(`#${name}`).hidden = !asked || !panel.applies();
    $(`#${name}`).ariaBusy = true;
    if (!asked) fill($(`#${name} > div`));
  }
  refresh();
});
