// Regions as text, and as outlines over a picture. Three numbers are a circle, four a box, more a polygon.

import { svg } from "./dom.js";

const numbersOf = (region) => (region.match(/-?\d+\.?\d*(e[-+]?\d+)?/gi) ?? []).map(Number);

export function outline(region, kind, title) {
  const numbers = numbersOf(region);
  const [x1, y1, x2, y2] = numbers;
  const shape = (tag, attributes) => svg(tag, { class: kind, ...attributes }, title && svg("title", {}, title));
  if (numbers.length === 3) return shape("circle", { cx: x1, cy: y1, r: Math.abs(x2) });
  if (numbers.length === 4) return shape("polygon", { points: [x1, y1, x2, y1, x2, y2, x1, y2].join(" ") });
  return numbers.length > 4 && numbers.length % 2 === 0 && shape("polygon", { points: numbers.join(" ") });
}

/** The region that a picture is described on, and the lesion that was detected in it. */
export const ownOutlines = ({ regions, lesion }) => [
  regions.map((region) => outline(region, "region", "Region")),
  lesion && outline(lesion, "lesion", "Lesion"),
];

export const withinImage = (share) => Math.min(Math.max(share, 0), 1);

/** Pixels need not be square. */
export const aspectOf = ({ width, height, spacing }) => (width / height) * (spacing ? spacing[1] / spacing[0] : 1);

/** The region that a drag through `points` draws with a tool. */
export function drawn(tool, points) {
  const [[x1, y1], [x2, y2]] = [points[0], points.at(-1)];
  const numbers = { box: [x1, y1, x2, y2], circle: [x1, y1, Math.hypot(x2 - x1, y2 - y1)] }[tool];
  return numbers || points.length > 2 ? (numbers ?? points.flat()).map(Math.round).join(",") : "";
}
