// The best candidates by their two distances, with the ideal point.

import { lane, post } from "./api.js";
import { colourOf, labelOf } from "./collection.js";
import { $, fill, h, svg } from "./dom.js";
import { count, distance, explained, short } from "./format.js";
import { question, showSupport } from "./search.js";
import { emit, on, state } from "./state.js";

const CANDIDATES = 100;
const REST_MS = 200; // while the slider moves, the results come first
const [WIDTH, HEIGHT] = [280, 230];
const [LEFT, RIGHT, TOP, BOTTOM] = [44, WIDTH - 8, 8, HEIGHT - 34];
const section = $("#plot");

function axis(values, from, to) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const span = high - low || 1;
  const magnitude = 10 ** Math.floor(Math.log10(span / 4));
  const step = magnitude * [1, 2, 5, 10].find((factor) => span / (magnitude * factor) <= 4.5);
  const ticks = [];
  for (let n = Math.ceil(low / step); n * step <= low + span * 1.001; n++)
    ticks.push(Number((n * step).toPrecision(8)));
  return { ticks, at: (value) => from + (to - from) * (0.07 + (0.89 * (value - low)) / span) };
}

function draw(candidates, ideal, labels) {
  const places = new Map(state.results.map(({ match }, place) => [match.id, place]));
  const rows = [
    ...candidates.filter(({ id }) => !places.has(id)),
    ...state.results.map(({ match }) => match).reverse(),
  ];
  const x = axis([ideal.best_image, ...rows.map((row) => row.image_distance)], LEFT, RIGHT);
  const y = axis([ideal.best_clinical, ...rows.map((row) => row.clinical_distance)], BOTTOM, TOP);
  const [idealX, idealY] = [x.at(ideal.best_image), y.at(ideal.best_clinical)];

  const dot = ({ id, score, image_distance: image, clinical_distance: clinical }) =>
    svg(
      "circle",
      {
        class: places.has(id) ? "result" : "candidate",
        "data-id": id,
        cx: x.at(image),
        cy: y.at(clinical),
        r: places.has(id) ? 4 : 2.5,
        style: { "--colour": colourOf(places.has(id) ? labelOf(state.results[places.get(id)].values) : labels[id]) },
        onpointerenter: () => emit("point", id),
        onpointerleave: () => emit("point", null),
        onclick: () =>
          places.has(id)
            ? emit("compare", places.get(id))
            : showSupport({ title: `Case ${id}, from the plot`, ids: [id] }),
      },
      svg(
        "title",
        {},
        `Case ${id}: score ${score.toFixed(3)}, image ${distance(image)}, clinical ${distance(clinical)}`,
      ),
    );

  return [
    svg(
      "svg",
      { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Candidates by image and clinical distance" },
      x.ticks.map((tick) => [
        svg("line", { x1: x.at(tick), x2: x.at(tick), y1: TOP, y2: BOTTOM }),
        svg("text", { x: x.at(tick), y: BOTTOM + 13, "text-anchor": "middle" }, tick),
      ]),
      y.ticks.map((tick) => [
        svg("line", { x1: LEFT, x2: RIGHT, y1: y.at(tick), y2: y.at(tick) }),
        svg("text", { x: LEFT - 6, y: y.at(tick) + 3, "text-anchor": "end" }, tick),
      ]),
      svg("text", { x: (LEFT + RIGHT) / 2, y: HEIGHT - 4, "text-anchor": "middle" }, "image distance"),
      svg(
        "text",
        { transform: `translate(9 ${(TOP + BOTTOM) / 2}) rotate(-90)`, "text-anchor": "middle" },
        "clinical distance",
      ),
      rows.map(dot),
      svg("path", { class: "ideal", d: `M${idealX} ${idealY - 8} l8 8 l-8 8 l-8 -8 z` }),
    ),
    h(
      "p",
      { class: "dim" },
      h("span", { class: "ideal" }, "◇"),
      ` The ideal point, at ${short(ideal.best_image)} and ${short(ideal.best_clinical)}. Of ${count(rows.length, "candidate")}, the results are bright.`,
    ),
  ];
}

let corners = null; // the answer of `ideal`, which no weight, filter or count changes

async function idealFor({ weights, mode, radius, k, group_by, filter, ...asked }) {
  const key = JSON.stringify(asked);
  if (key !== corners?.key) corners = { key, ...(await post("ask/ideal", asked)) };
  return corners;
}

const refresh = lane(async (isOvertaken) => {
  if (section.hidden) return;
  const [asked, { results }] = [question(), state];
  if (!asked) return;
  const isStale = () => isOvertaken() || results !== state.results;
  try {
    const ideal = await idealFor(asked);
    if (isStale()) return;
    const { candidates, labels } = await post("plot", { ...asked, k: CANDIDATES });
    if (isStale()) return;
    Object.assign(state.statements, { candidates: candidates.sql, ideal: ideal.sql });
    fill($("div", section), draw(candidates.rows, ideal.rows[0], labels));
  } catch (error) {
    if (isStale()) return;
    fill($("div", section), h("p", { class: "error" }, explained(error)));
  }
  section.ariaBusy = false;
});

on("query", () => (corners = null));

let timer;

on("results", () => {
  clearTimeout(timer);
  delete state.statements.candidates;
  delete state.statements.ideal;
  section.hidden = state.results[0]?.match.image_distance == null || state.collection.settings.clinical.length === 0;
  section.ariaBusy = true;
  if (section.hidden) fill($("div", section));
  else timer = setTimeout(refresh, REST_MS);
});
