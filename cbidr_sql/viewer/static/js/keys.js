// The keyboard. A control with data-key is clicked by that key; the rest is here.

import { comparedResult, readPane, stepResult } from "./compare.js";
import { desk, panes } from "./desk.js";
import { $ } from "./dom.js";
import { zoomed } from "./gestures.js";
import { nudgeWeight } from "./options.js";
import { toggleMark } from "./search.js";

const ARROWS = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };
const MARKS = { r: true, x: false };
const ZOOMS = { "+": 1.25, "=": 1.25, "-": 0.8 };

function moveAmongCards([across, down]) {
  const list = $(".centre:not([hidden]) .cards");
  const faces = [...list.querySelectorAll(".face")];
  const columns = getComputedStyle(list).gridTemplateColumns.split(" ").length;
  const place = faces.findIndex((face) => face.parentElement.contains(document.activeElement));
  faces[place < 0 ? 0 : place + across + down * columns]?.focus();
}

function searchAction(key) {
  const card = document.activeElement.closest("#results .card");
  if (key in ARROWS) return () => moveAmongCards(ARROWS[key]);
  if (key in MARKS && card) return () => $(`[value="${MARKS[key]}"]`, card)?.click();
  if (key === "[" || key === "]") return () => nudgeWeight(key === "[" ? -5 : 5);
  return null;
}

function compareAction(key, withShift) {
  const { active: pane } = desk;
  const { view } = pane;
  const [across, down] = ARROWS[key] ?? [];
  if (key in ARROWS && withShift)
    return () =>
      desk.setView(pane, { ...view, x: view.x + across / 10 / view.zoom, y: view.y + down / 10 / view.zoom });
  if (key in ARROWS) return () => (across ? stepResult(across) : pane.scroll(down));
  if (key in ZOOMS) return () => desk.setView(pane, zoomed(view, ZOOMS[key]));
  if (key in MARKS && comparedResult()) return () => toggleMark(comparedResult().match.id, MARKS[key]);
  if (/^[1-6]$/.test(key)) return () => desk.usePreset(key - 1);
  if (key === "d") return () => readPane(panes.query.element.hidden ? pane : panes.query);
  return null;
}

addEventListener("keydown", (event) => {
  if (!event.key) return; // Chromium's autofill sends such an event
  const key = event.key.toLowerCase();
  const { target } = event;
  // Many layouts type brackets with AltGr, which Windows reports as Ctrl and Alt.
  const isCommand = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(key);
  const isTyping = target.matches("select, textarea, input:not([type=radio], [type=checkbox], [type=range])");
  if (key === "arrowdown" && target.id === "find") return moveAmongCards([0, 0]);
  if (isCommand || event.metaKey || isTyping || (key in ARROWS && target.matches("[type=radio], [type=range]"))) return;
  if ($("dialog[open]:not(#compare)")) return;

  const scope = $("#compare[open]") ?? $("#app");
  const control = [...scope.querySelectorAll("[data-key]")].find(
    (element) => element.dataset.key === key && element.checkVisibility(),
  );
  const action = control
    ? () => control.click()
    : scope.open
      ? compareAction(key, event.shiftKey)
      : !$("#search").hidden && searchAction(key);
  if (!action) return;
  event.preventDefault();
  action();
});

$("#show-keys").addEventListener("click", () => $("#keys").showModal());
