// What the page's parts share, and the events by which they hear of changes.

export const state = {
  collection: null, // see collection.js
  query: null, // see query.js
  marks: { relevant: [], irrelevant: [] },
  feedback: {}, // the marks that the search uses
  support: null, // { title, ids } while the cases behind a suggestion are shown
  results: [],
  statements: {}, // the SQL behind what is shown
};

const events = new EventTarget();

export const on = (name, listener) => events.addEventListener(name, (event) => listener(event.detail));
export const emit = (name, detail) => events.dispatchEvent(new CustomEvent(name, { detail }));

/** The page's place is in the address, so that Back and reloading work. It holds names of tables and ids alone. */
export const place = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

export const address = (parts) => `#${new URLSearchParams(Object.entries(parts).filter(([, value]) => value != null))}`;

/** Makes `{ id }` or `{ upload, from }` the query. */
export function askAbout(subject) {
  const next = address({ collection: state.collection.name, ...subject });
  if (next === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
  else location.hash = next;
}
