// One image at full size: its view, its window, its outlines, and the series or frames to scroll through.

import { get, lane } from "./api.js";
import { has } from "./collection.js";
import { fill, h, svg } from "./dom.js";
import { explained, short } from "./format.js";
import { aspectOf, outline, ownOutlines, withinImage } from "./shapes.js";
import { Tones } from "./tones.js";

export const FITTED = { zoom: 1, x: 0.5, y: 0.5 }; // x and y are the shares of the image that lie at the centre
const MOST_KEPT_PIXELS = 30e6;

export class Pane extends EventTarget {
  view = FITTED;
  window = null;
  draft = ""; // a region that is being drawn
  picture = null;
  notes = { annotations: [], readings: [] };
  #stack = []; // of { subject, noted, frame }
  #kept = new Map();

  constructor(kind) {
    super();
    this.heading = h("div", { class: "heading" });
    this.elsewhere = h("span", { class: "elsewhere" }); // says so when another slice is in view
    this.actions = h("div", { class: "row" });
    this.canvas = h("canvas");
    this.overlay = svg("svg", { preserveAspectRatio: "none" });
    this.stage = h("div", { class: "stage" }, this.canvas, this.overlay);
    this.status = h("p", { class: "status", role: "status" });
    this.probe = h("span", { class: "corner left" });
    this.facts = h("span", { class: "corner right" });
    this.port = h(
      "div",
      { class: "port", tabindex: 0, "aria-label": `The ${kind}'s image` },
      this.stage,
      this.status,
      this.probe,
      this.facts,
    );
    this.slider = h("input", {
      type: "range",
      min: 0,
      "aria-label": `Slice of the ${kind}`,
      oninput: () => this.#load(),
    });
    this.position = h("span");
    this.scroller = h("div", { class: "slices" }, this.slider, this.position);
    this.element = h(
      "section",
      { class: `pane ${kind}` },
      h("header", {}, this.heading, this.elsewhere, this.actions),
      this.port,
      this.scroller,
    );
    new ResizeObserver(() => this.#place()).observe(this.port);
  }

  /** The slice in view. */
  get current() {
    return this.#stack[this.slider.valueAsNumber];
  }

  get isScrollable() {
    return this.#stack.length > 1;
  }

  get windowInForce() {
    return this.window ?? this.tones.own;
  }

  async show(subject, noted = subject) {
    const first = { subject, noted };
    this.#kept.clear();
    this.#setStack([first], 0);
    this.#clear("Loading…");
    this.#leaveSlice();
    const [series] = await Promise.all([
      subject.id != null && has("series") ? get("series", subject) : [],
      this.#load(),
    ]);
    if (this.current !== first) return;
    const home = series.findIndex((id) => String(id) === String(subject.id));
    if (series.length > 1 && home >= 0)
      this.#setStack(
        series.map((id, n) => (n === home ? first : { subject: { id }, noted: { id } })),
        home,
      );
  }

  scroll(steps) {
    const left = this.current;
    this.slider.stepUp(steps);
    if (this.current !== left) this.#load(); // which would drop a drawn region
  }

  setView(view) {
    this.view = { zoom: view.zoom, x: withinImage(view.x), y: withinImage(view.y) };
    this.#place();
  }

  setWindow(window) {
    this.window = window;
    cancelAnimationFrame(this.painting);
    this.painting = requestAnimationFrame(() => this.picture && this.tones.paint(this.canvas, this.window));
    this.#place();
  }

  setDraft(region) {
    this.draft = region;
    this.#drawOutlines();
  }

  /** Where a pointer is, as shares of the image's width and height. */
  shareAt({ clientX, clientY }) {
    const box = this.stage.getBoundingClientRect();
    return [(clientX - box.left) / box.width, (clientY - box.top) / box.height];
  }

  showValueAt(event) {
    const [x, y] = this.shareAt(event);
    if (!(x >= 0 && x < 1 && y >= 0 && y < 1)) return fill(this.probe);
    const { width, height, units } = this.picture;
    return fill(
      this.probe,
      `${Math.floor(x * width)}, ${Math.floor(y * height)}: ${this.tones.valuesAt(x, y).map(short).join(" ")} ${units ?? ""}`,
    );
  }

  async loadNotes() {
    const slice = this.current;
    const notes = await get("notes", slice.noted);
    if (slice !== this.current) return;
    this.notes = notes;
    this.#drawOutlines();
    this.dispatchEvent(new Event("change"));
  }

  #setStack(stack, home) {
    this.#stack = stack;
    this.home = stack[home];
    this.slider.max = stack.length - 1;
    this.slider.value = home;
    this.scroller.classList.toggle("unused", stack.length < 2);
    this.#showPosition();
  }

  #showPosition() {
    const { subject, frame } = this.current;
    const away = this.slider.valueAsNumber - this.#stack.indexOf(this.home);
    fill(this.position, `${this.slider.valueAsNumber + 1} / ${this.#stack.length}`);
    fill(
      this.elsewhere,
      away !== 0 && `${away > 0 ? "+" : "−"}${Math.abs(away)}: ${frame ? `frame ${frame}` : `case ${subject.id}`}`,
    );
  }

  /** What was drawn or noted belongs to the slice that was in view. */
  #leaveSlice() {
    this.notes = { annotations: [], readings: [] };
    this.setDraft("");
    this.dispatchEvent(new Event("change"));
  }

  #clear(text) {
    this.picture = null;
    this.stage.hidden = true;
    fill(this.status, text);
    fill(this.facts);
    fill(this.probe);
  }

  async #fetch(slice) {
    if (!this.#kept.has(slice)) {
      const picture = await get("picture", { ...slice.subject, frame: slice.frame, full: true });
      if (this.#kept.size * picture.width * picture.height > MOST_KEPT_PIXELS)
        this.#kept.delete(this.#kept.keys().next().value);
      this.#kept.set(slice, { picture: { ...picture, image: null, values: null }, tones: await Tones.of(picture) });
    }
    return this.#kept.get(slice);
  }

  #load = lane(async (isOvertaken) => {
    const slice = this.current;
    this.#showPosition();
    const loaded = await this.#fetch(slice).catch((error) => ({ error }));
    if (!this.#stack.includes(slice)) return;
    if (loaded.error) this.#clear(explained(loaded.error));
    else this.#present(loaded, slice);
    this.#leaveSlice();
    if (!isOvertaken()) await this.loadNotes();
  });

  #present({ picture, tones }, slice) {
    // A window is for one scale of values, which Hounsfield units and the slices of a series share.
    const isNew = this.picture === null;
    const keepsScale =
      !isNew || (picture.units === this.units && (picture.units === "HU" || !(tones.values || this.tones?.values)));
    Object.assign(this, { picture, tones, units: picture.units, window: keepsScale ? this.window : null });
    if (isNew) this.dispatchEvent(new Event("open"));
    if (picture.frames > 1 && !this.isScrollable) {
      const frames = Array.from({ length: picture.frames }, (_, n) =>
        n + 1 === picture.frame ? slice : { ...slice, frame: n + 1 },
      );
      this.#setStack(frames, picture.frame - 1);
    }
    this.stage.hidden = false;
    fill(this.status);
    this.overlay.setAttribute("viewBox", `0 0 ${picture.width} ${picture.height}`);
    tones.paint(this.canvas, this.window);
    this.#place();
  }

  #drawOutlines() {
    if (!this.picture) return;
    const saved = this.notes.annotations.filter(({ frame }) => frame == null || frame === this.picture.frame);
    fill(
      this.overlay,
      ownOutlines(this.picture),
      saved.map(({ region, text }) => outline(region, "annotation", text)),
      outline(this.draft, "draft"),
    );
  }

  #place() {
    if (!this.picture) return;
    const { clientWidth, clientHeight } = this.port;
    const aspect = aspectOf(this.picture);
    const width = this.view.zoom * Math.min(clientWidth, clientHeight * aspect);
    const height = width / aspect;
    const box = {
      width,
      height,
      left: clientWidth / 2 - this.view.x * width,
      top: clientHeight / 2 - this.view.y * height,
    };
    for (const [side, pixels] of Object.entries(box)) this.stage.style[side] = `${pixels}px`;
    const { width: range, level } = this.windowInForce;
    fill(
      this.facts,
      `${this.picture.width} × ${this.picture.height} · zoom ${this.view.zoom.toFixed(1)} · W ${short(range)} L ${short(level)}`,
    );
  }
}
