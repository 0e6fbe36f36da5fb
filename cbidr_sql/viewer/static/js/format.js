// Values as people read them.

export const percent = (share) => `${Math.round(100 * share)}%`;

/** Rounding must not make anything look certain. */
export const chance = (share) => (share < 0.005 ? "<1%" : share >= 0.995 ? ">99%" : percent(share));

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Three digits that count, or the whole number. */
export const short = (number) => (Math.abs(number) >= 1000 ? Math.round(number) : Number(number.toPrecision(3)));

export const distance = (number) =>
  number == null ? "–" : number >= 10 || (number > 0 && number < 0.01) ? `${short(number)}` : number.toFixed(3);

export const words = (name) => name.replaceAll("_", " ");

export function shown(value) {
  if (value == null) return "unknown";
  if (typeof value === "boolean") return value ? "yes" : "no";
  if (Array.isArray(value)) return value.map(shown).join(", ") || "none";
  return typeof value === "object" ? JSON.stringify(value) : String(value);
}

export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.;?]$/.test(text) ? "" : ".");

/** An error's message with its hint. */
export const explained = (error) => [error.message, error.hint].filter(Boolean).map(sentence).join(" ");
