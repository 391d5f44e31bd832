// Pairing devices, and revoking them.

import { act, set, tell, ui, use } from "./data.js";
import { h } from "./dom.js";
import { ago, button, empty, facts, heading, loaded, mayWrite, section, worded } from "./parts.js";

export function devices() {
  const me = use("/me", Infinity).data;
  const row = (it) =>
    h(
      ".row",
      { key: it.id },
      h(".about", h("strong", it.name), facts(it.read_only ? "read-only" : "full access", ["paired ", ago(it.paired)], it.id === me?.id && "this device")),
      mayWrite() && button("Revoke", () => act(`/devices/${it.id}/revoke`, {}, `Revoked ${it.name}.`), { "aria-label": `Revoke ${it.name}` }),
    );
  return [
    heading("Devices"),
    loaded(use("/devices"), ({ devices }) => [
      h(".card.rows", devices.length ? devices.map(row) : empty("No device is paired", "Each gets a token of its own, which you can revoke here.")),
      me?.id === "owner" && section("Pair another", pairing(me, devices)),
    ]),
    section("Bots and CI jobs", h("p.card.plain", worded("`stride serve token NAME` prints a token for the JSON API. Add `--read-only` for one that only looks."))),
  ];
}

function pairing(me, devices) {
  const invite = (read_only) => async () => set({ invited: await act("/invite", { read_only }), among: devices.length });
  const invited = devices.length <= ui.page.among && ui.page.invited?.until > Date.now() / 1000 && ui.page.invited;
  const reach = me.address
    ? ["On the device, open ", h("code", me.address), " and enter the code."]
    : worded("This server listens on loopback alone. For another device, start it with `--host 0.0.0.0 --tls`, or behind a tunnel with `--origin`.");
  return h(
    ".card.plain",
    h("p", reach),
    invited && h(".code", { role: "status" }, h("strong", invited.code), h("small", `It gives ${invited.read_only ? "read-only" : "full"} access, once, for ten minutes.`)),
    h(".choices", button("Code for full access", invite(false), { class: "primary" }), button("Code for read-only", invite(true)), button("Remember this browser", remember)),
    h("small", "The printed address stops working when the server stops. A browser that is remembered stays signed in."),
  );
}

async function remember() {
  const invited = await act("/invite", {});
  const paired = invited && (await act("/pair", { code: invited.code, name: "This computer's browser" }));
  if (!paired) return;
  localStorage.setItem("paired", paired.token);
  tell("This browser stays signed in.");
}
