"use strict";
// Talking to the server, and saying truly what went wrong.
const TIMEOUT_MS = 10000;

function takeKey() {
  const key = new URLSearchParams(location.hash.slice(1)).get("key");
  if (!key) return false;
  sessionStorage.setItem("token", key);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

// An error is `unsure` if the server may have done what was asked.
async function ask(path, method = "GET", body = undefined) {
  const token = sessionStorage.getItem("token"), json = body && !(body instanceof Blob);
  const headers = { ...(json && { "content-type": "application/json" }), ...(token && { authorization: `Bearer ${token}` }) };
  const fail = (text, more) => { throw Object.assign(new Error(text), more); };
  let response, reply;
  try {
    response = await fetch(path, { method, headers, body: json ? JSON.stringify(body) : body, signal: AbortSignal.timeout(TIMEOUT_MS) });
    reply = await response.text();
  } catch (error) {
    fail(error.name === "TimeoutError" ? `The server has not replied in ${TIMEOUT_MS / 1000} seconds.` : "The server cannot be reached.", { unsure: true });
  }
  try {
    reply = JSON.parse(reply);
  } catch {
    fail(`The server, or a proxy before it, replied with status ${response.status}.`, { unsure: true });
  }
  $("login").hidden = response.status !== 401;
  if (response.status === 401) fail(token ? "That is not the server's token." : "");
  if (!response.ok) fail(typeof reply.detail === "string" ? reply.detail : `The server refused with status ${response.status}.`, { status: response.status });
  return reply;
}

function report(text, ...buttons) {
  $("problem").replaceChildren(make("span", {}, text), ...buttons);
  $("problem").hidden = !text;
}
