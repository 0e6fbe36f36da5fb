// What the pointer does on a pane. `desk` passes a change on to the other pane, and knows the chosen tool.

import { drawn, withinImage } from "./shapes.js";

const WHEEL_STEP = 40; // a mouse's notch is more, and a touchpad's nudges add up to it

function pan(pane, desk, start) {
  const [view, box] = [pane.view, pane.stage.getBoundingClientRect()];
  return ({ clientX, clientY }) =>
    desk.setView(pane, {
      ...view,
      x: view.x - (clientX - start.clientX) / box.width,
      y: view.y - (clientY - start.clientY) / box.height,
    });
}

/** Right widens the window, and down raises its level. */
function adjustWindow(pane, desk, start) {
  const { width, level } = pane.windowInForce;
  return ({ clientX, clientY }) =>
    desk.setWindow(pane, {
      width: width * Math.exp((clientX - start.clientX) / 250),
      level: level + (width * (clientY - start.clientY)) / 400,
    });
}

function draw(pane, desk, start) {
  const pixelAt = (event) =>
    pane.shareAt(event).map((share, axis) => withinImage(share) * (axis ? pane.picture.height : pane.picture.width));
  const points = [pixelAt(start)];
  let last = start;
  desk.setDraft(pane, "");
  return (event) => {
    if (Math.hypot(event.clientX - last.clientX, event.clientY - last.clientY) < 3) return;
    last = event;
    points.push(pixelAt(event));
    desk.setDraft(pane, drawn(desk.tool(), points));
  };
}

/** The point at shares `x` and `y` of the image stays where it is. */
export function zoomed(view, factor, [x, y] = [view.x, view.y]) {
  const zoom = Math.min(Math.max(view.zoom * factor, 0.5), 40);
  return { zoom, x: x + ((view.x - x) * view.zoom) / zoom, y: y + ((view.y - y) * view.zoom) / zoom };
}

export function attachGestures(pane, desk) {
  const { port } = pane;
  let drag = null;
  let turned = 0;

  port.addEventListener("pointerdown", (event) => {
    if (!pane.picture) return;
    const tool = [desk.tool(), "pan", "window"][event.button];
    drag = ({ pan, window: adjustWindow }[tool] ?? draw)(pane, desk, event);
    port.setPointerCapture(event.pointerId);
  });
  port.addEventListener("pointermove", (event) => {
    if (!pane.picture) return;
    drag?.(event);
    pane.showValueAt(event);
  });
  port.addEventListener("lostpointercapture", () => (drag = null));
  port.addEventListener("pointerleave", () => pane.probe.replaceChildren());
  port.addEventListener("contextmenu", (event) => event.preventDefault());
  port.addEventListener("wheel", (event) => {
    event.preventDefault();
    if (pane.isScrollable && !event.ctrlKey) {
      turned += event.deltaY;
      if (Math.abs(turned) < WHEEL_STEP) return;
      pane.scroll(Math.sign(turned));
      turned = 0;
    } else if (pane.picture) {
      desk.setView(pane, zoomed(pane.view, Math.exp(-event.deltaY / 500), pane.shareAt(event)));
    }
  });
}
