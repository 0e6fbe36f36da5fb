// The page of collections: counts, work in the queue, failures, associations and the last evaluation.

import { download, get, lane, post } from "./api.js";
import { $, button, fill, h, message, toast } from "./dom.js";
import { count, explained, percent, sentence, when } from "./format.js";
import { address, emit } from "./state.js";

const POLL_MS = 2000;
const FIGURES = {
  top1: "first result right",
  top5: "one of five right",
  precision_at_10: "precision at 10",
  diagnosis_accuracy: "diagnosis right",
  majority_baseline: "commonest label",
  concept_f1: "F1 of concepts",
};
const page = $("#overview");
let names = [];
let timer;

const table = (headings, rows) =>
  h(
    "table",
    {},
    h(
      "tr",
      {},
      headings.map((text) => h("th", {}, text)),
    ),
    rows.map((cells) =>
      h(
        "tr",
        {},
        cells.map((cell) => h("td", {}, cell)),
      ),
    ),
  );
const advice = (text, command) => h("p", { class: "dim" }, text, " ", command && h("code", {}, command));
const part = (title, ...content) => h("section", {}, h("h2", {}, title), content);
const meter = (share) =>
  h("span", { class: "meter", role: "img", "aria-label": percent(share), style: { "--share": percent(share) } });

function descriptors(status) {
  if (status.length === 0)
    return advice(
      "It has no descriptor, so it is searched by clinical data alone. Add one with",
      "cbidr.add_descriptor",
    );
  const number = (value) => value?.toLocaleString("en") ?? "–";
  return table(
    ["Descriptor", "", "Described", "Waiting", "Failed", "Nothing to describe"],
    status.map((row) => [
      `${row.descriptor}${row.active ? "" : `, version ${row.version}`}${row.indexed ? " (indexed)" : ""}`,
      meter(row.rows ? 1 - row.pending / row.rows : 0),
      ...[row.described, row.pending, row.failed, row.absent].map(number),
    ]),
  );
}

function queue({ status, jobs }) {
  const isWaiting = status.some((row) => row.pending) || jobs.some((job) => job.state !== "failed");
  const problems = [...new Set(status.map((row) => row.problem).filter(Boolean))];
  return [
    problems.map((problem) => h("p", { class: "warning" }, sentence(problem))),
    isWaiting &&
      status[0]?.workers === 0 &&
      h("p", { class: "warning" }, "No worker is running. Start one with ", h("code", {}, "cbidr worker")),
    jobs.length > 0 &&
      table(
        ["Job", "State", "Count", "Progress"],
        jobs.map((job) => [
          job.kind,
          job.state,
          job.count,
          [job.state === "running" && meter(job.progress), job.message ?? job.stage],
        ]),
      ),
    !isWaiting && advice("Nothing is waiting."),
  ];
}

function failures(name, { failures: rows, status }) {
  if (rows.length === 0) return advice("None.");
  async function retry() {
    await post("retry", undefined, { collection: name });
    toast("The failed images are queued again.");
    refresh();
  }
  const total = Math.max(...status.map((row) => row.failed));
  return [
    h(
      "div",
      { class: "long" },
      table(
        ["Case", "Cause"],
        rows.map((row) => [row.id, sentence(row.cause)]),
      ),
    ),
    h(
      "div",
      { class: "row" },
      button("Retry", retry),
      advice(
        `${total > rows.length ? `These are the first of ${total}. ` : ""}Replace a damaged file, or retry once the cause is mended.`,
      ),
    ),
  ];
}

function associations(rows) {
  if (rows.length === 0)
    return advice("None yet. The worker learns them once there are two labels and 10 labelled patients.");
  return table(
    ["Label", "Descriptor", "Distance", "Hit ratio"],
    rows.map((row) => [row.label, row.descriptor, row.distance, percent(row.hit_ratio)]),
  );
}

function evaluation(name, [last]) {
  if (!last) return advice("None yet. With a label column, run", `cbidr evaluate ${name}`);
  const { summary } = last;
  const figures = Object.entries(FIGURES).filter(([key]) => summary[key] != null);
  const save = () => download(`evaluation-${last.id}.html`, "GET", "report", { collection: name, evaluation: last.id });
  return [
    h(
      "div",
      { class: "figures" },
      figures.map(([key, text]) => h("p", {}, h("b", {}, percent(summary[key])), text)),
    ),
    h(
      "p",
      { class: "dim" },
      `${when(last.made)}, ${count(summary.cases, "case")}, split by ${summary.split}. `,
      button("Save the report", save, { class: "link" }),
    ),
    summary.notes?.map((note) => advice(note)),
  ];
}

function card(name, progress) {
  const rows = progress.status?.[0]?.rows;
  return h(
    "article",
    { class: "panel", "aria-label": name },
    h(
      "header",
      {},
      h("h3", {}, name),
      rows != null && h("span", { class: "dim" }, count(rows, "case")),
      h("a", { href: address({ collection: name }) }, "Search it"),
    ),
    progress.error
      ? h("p", { class: "error" }, explained(progress.error))
      : [
          h(
            "div",
            {},
            part(
              "Descriptors",
              descriptors(progress.status),
              rows === 0 && advice("It is empty. Insert rows into its table, or run", `cbidr import ${name} FOLDER`),
            ),
            part("Queue", queue(progress)),
            part("Failures", failures(name, progress)),
          ),
          h(
            "div",
            {},
            part("Last evaluation", evaluation(name, progress.evaluations)),
            part("Associations", associations(progress.associations)),
          ),
        ],
  );
}

const shownAs = new Map(); // a card is drawn again only if it changed, so that it keeps the focus

const refresh = lane(async () => {
  clearTimeout(timer);
  if (page.hidden) return;
  const cards = [];
  let isBusy = false;
  for (const name of names) {
    const progress = await get("progress", { collection: name }).catch((error) => ({ error }));
    const text = JSON.stringify(progress);
    if (shownAs.get(name)?.text !== text) shownAs.set(name, { text, element: card(name, progress) });
    cards.push(shownAs.get(name).element);
    if (progress.error) continue;
    emit("progress", { name, ...progress });
    isBusy ||= progress.status.some((row) => row.pending) || progress.jobs.some((job) => job.state !== "failed");
  }
  cards.forEach((element, n) => page.children[n] === element || page.insertBefore(element, page.children[n]));
  while (page.children.length > cards.length) page.lastChild.remove();
  if (isBusy) timer = setTimeout(refresh, POLL_MS);
});

export function showOverview(collections) {
  names = collections;
  if (names.length) return refresh();
  return fill(
    page,
    message(
      "There is no collection that you may read",
      [
        "Make one with ",
        h("code", {}, "cbidr import NAME FOLDER"),
        " or ",
        h("code", {}, "cbidr demo"),
        ", or ask a table's owner to grant you SELECT.",
      ],
      button("Look again", () => location.reload()),
    ),
  );
}
