// Puts the page's forms together as one question, and asks it.

import { call, download, lane, post, report } from "./api.js";
import { clinicalArgument } from "./clinical.js";
import { has } from "./collection.js";
import { $, fill, toast } from "./dom.js";
import { filterArgument } from "./filters.js";
import { optionArguments } from "./options.js";
import { emit, on, state } from "./state.js";

/** A region of a stored case is an upload, so its case and patient are left out by a filter. */
function leaveOutOrigin(filter, samePatient) {
  const { key, patient } = state.collection.settings;
  const { values } = state.query;
  for (const name of [key, ...(has("patient") && !samePatient && values[patient] != null ? [patient] : [])]) {
    const condition = filter.get(name) ?? {};
    if (!Array.isArray(condition))
      filter.set(name, { ...condition, ne: "ne" in condition ? [condition.ne, values[name]].flat() : values[name] });
  }
}

/** Null while there is nothing to search by. */
export function question({ isFiltered = true } = {}) {
  const { query, collection, feedback } = state;
  const [clinical, filter, options] = [
    clinicalArgument(),
    isFiltered ? filterArgument() : new Map(),
    optionArguments(),
  ];
  if (query ? !query.ready : !clinical) return null;
  if (query?.from) leaveOutOrigin(filter, options.same_patient);
  return {
    collection: collection.name,
    like_id: query?.subject.id,
    like_upload: query?.subject.upload,
    clinical,
    filter: filter.size ? Object.fromEntries(filter) : undefined,
    ...options,
    ...feedback,
  };
}

/** The question whose results are shown: the same, or one for the cases behind a suggestion. */
function shownQuestion() {
  const asked = question();
  if (!asked || !state.support) return asked;
  const among = state.support.ids;
  return { ...asked, mode: "nearest", group_by: undefined, filter: undefined, among, k: among.length };
}

let picked = null; // the diverse cases, with the question less its weights

/** Weights do not change which cases are diverse, and picking them can take a scan. */
async function rank(asked) {
  const key = JSON.stringify({ ...asked, weights: undefined });
  if (key === picked?.key) return post("search", { ...asked, mode: "nearest", filter: undefined, among: picked.ids });
  const answer = await post("search", asked);
  picked = asked.mode === "diverse" ? { key, ids: answer.results.map(({ match }) => match.id) } : null;
  return answer;
}

const search = lane(async (isOvertaken) => {
  const { query, collection } = state;
  let [asked, answer, error] = [null, { results: [] }, query?.error];
  $("#answer").ariaBusy = true;
  try {
    asked = shownQuestion();
    if (asked) answer = await rank(asked);
  } catch (caught) {
    error = caught;
  }
  if (query !== state.query || collection !== state.collection) return;
  $("#answer").ariaBusy = isOvertaken();
  state.results = answer.results;
  state.statements.search = answer.sql;
  emit("results", { asked, error });
});

export function showSupport(support) {
  state.support = support;
  search();
}

export const markOf = (id) =>
  state.marks.relevant.includes(id) ? true : state.marks.irrelevant.includes(id) ? false : null;

let marking = Promise.resolve(); // each answer lists all marks, so they must come in order

/** Giving a case the mark that it has removes it. */
export function toggleMark(id, relevant) {
  const { query, collection } = state;
  if (!query) return;
  async function mark() {
    const isUndone = query === state.query && markOf(id) === relevant;
    const about = { ...query.subject, collection: collection.name };
    const marks = await call("PUT", "marks", about, { id, relevant: isUndone ? null : relevant });
    if (query !== state.query) return;
    state.marks = marks;
    emit("marks");
  }
  marking = marking.then(mark).catch(report);
}

const usableMarks = () => Object.fromEntries(Object.entries(state.marks).filter(([, ids]) => ids.length));

export function useFeedback(feedback) {
  state.feedback = feedback;
  emit("marks");
  showSupport(null);
}

function offerAgain() {
  $("#again").hidden = JSON.stringify(usableMarks()) === JSON.stringify(state.feedback);
}

on("question", () => showSupport(null));
on("query", () => {
  picked = null;
  emit("results", { error: state.query?.error }); // nothing of the last query may stand beside this one
  search();
});
on("query", offerAgain);
on("marks", offerAgain);

$("#again").addEventListener("click", () => marking.then(() => useFeedback(usableMarks())));
$("#export").addEventListener("click", () => download("results.csv", "POST", "search.csv", {}, shownQuestion()));
$("#show-sql").addEventListener("click", () => {
  const { search: main, ...others } = state.statements;
  fill($("#sql pre"), [main, ...Object.values(others)].filter(Boolean).join("\n\n"));
  $("#sql").showModal();
});
$("#copy-sql").addEventListener("click", async () => {
  await navigator.clipboard.writeText(`${$("#sql pre").textContent}\n`);
  toast("Copied.");
});
