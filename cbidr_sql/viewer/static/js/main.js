// Starts the page, and shows what the address asks for.

import { get, lane } from "./api.js";
import { clinicalFields } from "./clinical.js";
import { loadCollection } from "./collection.js";
import "./compare.js";
import { $, choices, fill, toast } from "./dom.js";
import "./evidence.js";
import { count, explained } from "./format.js";
import "./gallery.js";
import { passGate } from "./gate.js";
import "./keys.js";
import { showOverview } from "./overview.js";
import "./plot.js";
import { loadQuery } from "./query.js";
import "./results.js";
import { address, emit, on, place, state } from "./state.js";

const route = lane(async () => {
  const names = await get("collections");
  const wanted = place();
  const isOverview = wanted.page === "collections" || names.length === 0;
  $("#overview").hidden = !isOverview;
  $("#search").hidden = isOverview;
  $("#collection").hidden = names.length === 0;
  fill($("#collection"), choices(names)).value = state.collection?.name ?? names[0];
  $("#to-overview").ariaCurrent = isOverview ? "page" : null;
  $("#to-search").ariaCurrent = isOverview ? null : "page";
  if (isOverview) return showOverview(names);

  const name = names.includes(wanted.collection) ? wanted.collection : names[0];
  const isKnown = (wanted.collection ?? name) === name;
  if (!isKnown) toast(`There is no collection ${wanted.collection} that you may read.`, true);
  $("#collection").value = name;
  $("#to-search").href = location.hash || "#";
  if (name !== state.collection?.name) {
    const collection = await loadCollection(name);
    state.collection = { ...collection, fields: await clinicalFields(collection) };
    state.query = null;
    emit("collection");
    get("progress").then((progress) => emit("progress", { name, ...progress }));
  }
  loadQuery(isKnown ? wanted : {});
});

on("progress", ({ name, status, associations }) => {
  if (name !== state.collection?.name) return;
  state.collection.learned = associations.length > 0;
  const most = (key) => Math.max(0, ...status.filter((row) => row.active).map((row) => row[key]));
  const faults = [
    most("pending") && `${count(most("pending"), "image")} waiting`,
    most("failed") && `${most("failed")} failed`,
  ];
  fill($("#backlog"), faults.filter(Boolean).join(", "));
});

addEventListener("unhandledrejection", (event) => {
  if (event.reason.status) event.preventDefault();
  toast(explained(event.reason), true);
});
addEventListener("submit", (event) => event.preventDefault());
addEventListener("click", (event) => event.target.closest("[data-close]")?.closest("dialog").close());
$("#collection").addEventListener("change", (event) => (location.hash = address({ collection: event.target.value })));

await passGate();
$("#app").hidden = false;
addEventListener("hashchange", route);
route();
