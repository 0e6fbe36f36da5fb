// Thumbnails, kept in this tab's memory alone.

import { get } from "./api.js";
import { fill, h, svg } from "./dom.js";
import { explained } from "./format.js";
import { aspectOf, ownOutlines } from "./shapes.js";
import { state } from "./state.js";

const AT_ONCE = 3; // a browser has six connections to a host, and a search must find one free
const MOST_KEPT = 400;
const KEPT_MS = 5 * 60_000; // a row's image can change
const kept = new Map();
const waiting = [];
let loading = 0;

export function drawThumbnail(frame, picture) {
  const aspect = aspectOf(picture);
  const size = { width: `${100 * Math.min(aspect, 1)}%`, height: `${100 / Math.max(aspect, 1)}%` };
  const overlay = svg(
    "svg",
    { viewBox: `0 0 ${picture.width} ${picture.height}`, preserveAspectRatio: "none" },
    ownOutlines(picture),
  );
  return fill(
    frame,
    h("span", { class: "stage", style: size }, h("img", { src: picture.image, alt: "", draggable: "false" }), overlay),
  );
}

/** A square that fills itself with the picture of `{ id }`. */
export function thumbnail({ id }) {
  const frame = h("span", { class: "thumbnail" });
  const subject = { collection: state.collection.name, id };
  const key = `${id} of ${subject.collection}`;
  if (kept.has(key)) return drawThumbnail(frame, kept.get(key));
  waiting.push({ frame, subject, key });
  queueMicrotask(loadNext);
  return frame;
}

async function loadNext() {
  if (loading >= AT_ONCE) return;
  loading += 1;
  while (waiting.length) {
    const { frame, subject, key } = waiting.shift();
    if (!frame.isConnected) continue; // a later search has replaced it
    try {
      const picture = kept.get(key) ?? (await get("picture", subject));
      kept.set(key, picture);
      if (kept.size > MOST_KEPT) kept.delete(kept.keys().next().value);
      drawThumbnail(frame, picture);
    } catch (error) {
      fill(frame, h("span", { class: "missing" }, explained(error)));
    }
  }
  loading -= 1;
}

setInterval(() => kept.clear(), KEPT_MS);
