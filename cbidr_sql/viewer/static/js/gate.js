// The way in: the printed link's token, or a database role and its password.

import { call, get, keepToken, post } from "./api.js";
import { $, fill } from "./dom.js";
import { explained } from "./format.js";
import { on, place, state } from "./state.js";

function takeToken() {
  const { token } = place();
  if (!token) return false;
  keepToken(token);
  history.replaceState(null, "", location.pathname);
  return true;
}

/** Returns once the caller is known. Reloading is what forgets everything that the last role was shown. */
export async function passGate() {
  takeToken();
  addEventListener("hashchange", () => takeToken() && location.reload());
  let standing = await get("session");
  if (standing.role === null) {
    await signIn(standing.login);
    standing = await get("session");
  }
  state.maxUpload = standing.max_upload;
  fill($("#role"), standing.login && standing.role);
  $("#sign-out").hidden = !standing.login;
  $("#sign-out").addEventListener("click", async () => {
    await call("DELETE", "session");
    sessionStorage.clear();
    location.replace(location.pathname);
  });
  on("signed-out", () => location.reload());
}

function signIn(withPassword) {
  const form = $("#sign-in");
  $("#gate").hidden = false;
  $("#gate-login").hidden = !withPassword;
  $("#gate-token").hidden = withPassword;
  form.elements.role.focus();
  return new Promise((resolve) => {
    form.addEventListener("submit", async () => {
      try {
        keepToken(await post("session", Object.fromEntries(new FormData(form))));
        $("#gate").hidden = true;
        resolve();
      } catch (error) {
        fill($("#gate-error"), explained(error));
      }
      form.elements.password.value = "";
    });
  });
}
