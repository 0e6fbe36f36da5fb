// The query: a case, a dropped file, or a region of either.
//
// state.query has `subject` ({ id } or { upload }), `noted` (the subject that notes are about), `title`, `values`
// (those of its case, if it has one), `isCutOut` (a region, where the cases are whole images), and `ready` or `error`.

import { get, post } from "./api.js";
import { clinicalValues, fillClinical } from "./clinical.js";
import { caseTitle, has, labelOf, labelTag } from "./collection.js";
import { $, fill, h, toast } from "./dom.js";
import { address, askAbout, emit, on, state } from "./state.js";
import { drawThumbnail, thumbnail } from "./thumbnails.js";

const handedOver = new Map(); // from an upload's id to its title and clinical values, which the address must not hold

export async function loadQuery({ id, upload, from }) {
  const key = address({ id, upload, from });
  if (key === state.query?.key && !state.query.error) return emit("gallery", false);
  const subject = id ? { id } : upload ? { upload } : null;
  const query = subject && {
    key,
    subject,
    noted: from ? { id: from } : subject,
    from,
    title: id ? `Case ${id}` : "Uploaded image",
  };
  begin(query);
  if (!query) return;
  try {
    const loaded = await (id ? loadCase(id) : loadUpload(query));
    const marks = await get("marks", subject);
    if (state.query !== query) return;
    Object.assign(query, loaded, { ready: true });
    state.marks = marks;
    fillClinical(loaded.clinical, loaded.origin);
  } catch (error) {
    query.error = error;
  }
  if (state.query === query) emit("query");
}

function begin(query) {
  Object.assign(state, { query, marks: { relevant: [], irrelevant: [] }, feedback: {}, support: null, results: [] });
  fillClinical({});
  fill(
    $("#query-picture"),
    query?.subject?.id ? thumbnail(query.subject) : h("span", {}, query ? "" : "Drop an image or DICOM file"),
  );
  emit("query");
}

async function loadCase(id) {
  const { values } = await get("case", { id });
  return { title: caseTitle(id, values), values, clinical: values, origin: "from the case" };
}

async function whenDescribed(query) {
  while (true) {
    const { done, problem, lesion } = await get(`uploads/${query.subject.upload}/described`);
    if (done || state.query !== query) return { lesion };
    if (problem) emit("held-up", problem);
  }
}

async function loadUpload(query) {
  const { upload } = query.subject;
  const frame = h("span", { class: "thumbnail" });
  fill($("#query-picture"), frame);
  const [look, described, source] = await Promise.all([
    get(`uploads/${upload}`).then((look) => drawThumbnail(frame, look.thumbnail) && look),
    whenDescribed(query).catch((error) => ({ error })), // the file's own fault is the clearer one
    query.from && loadCase(query.from),
  ]);
  if (described.error) throw described.error;
  drawThumbnail(frame, { ...look.thumbnail, ...described });
  const { frame: number, frames, regions } = look.thumbnail;
  const given = handedOver.get(upload);
  const name = source?.title ?? given?.name ?? query.title;
  return {
    name,
    title: `${regions.length ? "Region of " : ""}${name}${frames > 1 ? `, frame ${number} of ${frames}` : ""}`,
    values: source?.values,
    isCutOut: regions.length > 0 && !described.lesion && !state.collection.settings.region,
    clinical: given?.clinical ?? source?.values ?? look.clinical,
    origin: source?.origin ?? (Object.keys(look.clinical).length ? "from the DICOM header" : ""),
  };
}

async function openFile(file) {
  if (file.size > state.maxUpload) {
    return toast(
      `${file.name} is larger than the limit of ${state.maxUpload / 1e6} MB. cbidr serve --max-upload raises it.`,
      true,
    );
  }
  const query = { title: file.name };
  begin(query);
  try {
    const upload = String(await post("uploads", file));
    handedOver.set(upload, { name: file.name });
    if (state.query === query) askAbout({ upload });
  } catch (error) {
    query.error = error;
    emit("query");
  }
}

/** Searches by a region or a frame of `{ id }` or `{ upload }`. If that is the query, its clinical values stay. */
export async function askAboutPart(subject, part) {
  const upload = String(await post("uploads/part", part, subject));
  const isQuery = subject.upload || String(subject.id) === state.query?.subject.id;
  if (isQuery) handedOver.set(upload, { name: state.query.name, clinical: clinicalValues() });
  askAbout({ upload, from: subject.id ?? state.query.from });
}

on("query", () => {
  const { query } = state;
  $("#query-picture").classList.toggle("empty", !query);
  fill(
    $("#query-title"),
    query && h("span", { title: query.title }, query.title),
    query?.values && has("label") && labelTag(labelOf(query.values)),
  );
});

$("#query-picture").addEventListener("click", () => (state.query?.ready ? emit("compare", null) : $("#file").click()));
$("#open-file").addEventListener("click", () => $("#file").click());
$("#file").addEventListener("change", ({ target }) => {
  if (target.files.length) openFile(target.files[0]);
  target.value = "";
});

addEventListener("dragover", (event) => {
  event.preventDefault();
  document.body.classList.toggle("dropping", event.dataTransfer.types.includes("Files") && !$("#search").hidden);
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  const { files } = event.dataTransfer;
  if (!files.length || $("#search").hidden) return;
  if (files.length > 1) toast(`One image is searched at a time: ${files[0].name}.`);
  openFile(files[0]);
});
