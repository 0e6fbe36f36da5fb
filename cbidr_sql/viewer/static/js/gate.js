// The way in: the printed link's token, or a database role and its password.

import { call, get, keepToken, post } from "./api.js";
import { $, fill } from "./dom.js";
import { explained } from "./format.js";
import { on, place, state } from "./state.js";

/** Where people sign in, a link's token would put the reader's uploads into someone else's session. */
function takeToken(isWelcome) {
  const { token } = place();
  if (!token) return false;
  history.replaceState(null, "", location.pathname);
  if (isWelcome) keepToken(token);
  return isWelcome;
}

/** Returns once the caller is known. Reloading is what forgets everything that the last role was shown. */
export async function passGate() {
  let standing = await get("session");
  const takesTokens = !standing.login;
  addEventListener("hashchange", () => takeToken(takesTokens) && location.reload());
  if (takeToken(takesTokens)) standing = await get("session");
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
