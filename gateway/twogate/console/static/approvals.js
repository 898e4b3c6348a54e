"use strict";

const LOOK_MS = 1000;
const HIDDEN_LOOK_MS = 5000;
const WATCH_MS = 3000;
const ARMING_MS = 700;
const SHORTCUTS = {
  KeyR: "textarea",
  KeyD: "[value=deny]",
  KeyA: "[value=once]",
  KeyS: "[value=session]",
};

const byId = (id) => document.getElementById(id);
const inbox = document.querySelector(".inbox");
const isPending = () => byId("standing")?.dataset.status === "pending";
const isAnswerable = () =>
  inbox.querySelector("[data-while]")?.dataset.while === byId("standing")?.dataset.status;
let lookTimer, armTimer, expiresAt;
let isLooking = false;
let watchedAt = -Infinity;

function announce(text) {
  byId("announcer").textContent = text;
}

function setButtons(usable) {
  clearTimeout(armTimer);
  for (const button of inbox.querySelectorAll(".answer button")) button.ariaDisabled = !usable;
}

// A click that was meant for what stood there a moment ago must not answer this call.
function arm() {
  setButtons(false);
  if (!document.hidden) armTimer = setTimeout(() => setButtons(isAnswerable()), ARMING_MS);
}

function countDown() {
  const place = inbox.querySelector("[data-seconds-left]");
  if (!place) return;
  expiresAt ??= Date.now() + place.dataset.secondsLeft * 1000;
  const left = Math.max(0, (expiresAt - Date.now()) / 1000);
  const units = [["day", 86400], ["hour", 3600], ["minute", 60]];
  const [unit, size] = units.find(([, size]) => left >= 2 * size) ?? ["second", 1];
  const words = new Intl.RelativeTimeFormat("en").format(Math.floor(left / size), unit);
  place.textContent = isPending() ? words : "no longer waiting";
}

function begin() {
  // Back and a reload must come to this call, and not to whichever is the oldest by then.
  const { address } = byId("opened").dataset;
  if (address) history.replaceState(null, "", address);
  const field = inbox.querySelector("textarea");
  const draft = `reason-${byId("opened").dataset.id}-${byId("standing")?.dataset.status}`;
  if (field) {
    field.value ||= sessionStorage.getItem(draft) ?? "";
    field.addEventListener("input", () => sessionStorage.setItem(draft, field.value));
    field.form.addEventListener("formdata", () => sessionStorage.removeItem(draft));
  }
  arm();
  countDown();
}

async function fetched(address, options) {
  const response = await fetch(address, { ...options, signal: AbortSignal.timeout(20000) });
  if (!response.ok) throw Object.assign(new Error(), { status: response.status });
  return new DOMParser().parseFromString(await response.text(), "text/html");
}

function replace(fresh) {
  const old = fresh && byId(fresh.id);
  if (!old || old.isEqualNode(fresh)) return;
  const focused = old.contains(document.activeElement) && document.activeElement;
  old.replaceWith(fresh);
  if (!focused) return;
  const same = [...fresh.querySelectorAll("a")].find((link) => link.href === focused.href);
  (same ?? byId("waiting")).focus({ preventScroll: true });
}

function take(news) {
  const wasPending = isPending();
  const before = byId("queue").dataset;
  const sessions = byId("sessions")?.dataset.count;
  for (const id of ["queue", "standing", "outcome", "sessions"]) replace(news.getElementById(id));
  if (sessions !== byId("sessions")?.dataset.count) arm();
  if (!isAnswerable()) setButtons(false);
  const { count, newest } = byId("queue").dataset;
  document.title = document.title.replace(/^(\(\d+\) )?/, count === "0" ? "" : `(${count}) `);
  for (const counter of document.querySelectorAll("[data-counter]")) counter.textContent = count;
  if (wasPending && !isPending()) {
    announce(`The open call no longer waits. ${byId("verdict").innerText}`);
  } else if (Number(newest) > Number(before.newest)) {
    announce(`A new call needs approval. ${count} waiting.`);
  } else if (count !== before.count) {
    announce(`${count} waiting.`);
  }
}

async function refresh() {
  const body = new URLSearchParams({
    key: localStorage.getItem("key") ?? "",
    id: byId("opened").dataset.id,
    seen: byId("queue").dataset.seen,
  });
  if (!document.hidden && performance.now() - watchedAt > WATCH_MS) {
    watchedAt = performance.now();
    body.set("watching", "yes");
  }
  const news = await fetched(inbox.dataset.news, { method: "POST", body });
  if (news.getElementById("queue")) take(news);
  if (!byId("opened").dataset.id && byId("queue").dataset.count !== "0") {
    const whole = await fetched(inbox.dataset.home);
    replace(whole.getElementById("opened"));
    take(whole);
    begin();
  }
}

async function look() {
  if (isLooking) return;
  isLooking = true;
  clearTimeout(lookTimer);
  let trouble = "";
  try {
    await refresh();
  } catch (error) {
    trouble = error.status === 401
      ? "You are signed out, so this page is out of date. Reload it to sign in."
      : "Twogate does not answer, so this page may be out of date. Trying again.";
  }
  if (byId("trouble").textContent !== trouble) byId("trouble").textContent = trouble;
  byId("trouble").hidden = !trouble;
  countDown();
  isLooking = false;
  lookTimer = setTimeout(look, document.hidden ? HIDDEN_LOOK_MS : LOOK_MS);
}

inbox.addEventListener("submit", (event) => {
  if (event.submitter?.ariaDisabled !== "false") event.preventDefault();
  else setButtons(false);
});

// A shortcut only moves the focus. It takes a second key to answer.
document.addEventListener("keydown", (event) => {
  if (event.repeat && event.target.matches(".answer button") && event.key !== "Tab") {
    event.preventDefault();
  }
  if (!event.altKey || !event.shiftKey || event.ctrlKey || event.metaKey || event.repeat) return;
  // On a Mac these keys type letters such as Å.
  if (event.target.matches("textarea") && !/^[a-z]$/i.test(event.key)) return;
  const target = event.code in SHORTCUTS && inbox.querySelector(SHORTCUTS[event.code]);
  const next = event.code === "KeyN" && byId("queue").dataset.next;
  if (target || next) event.preventDefault();
  if (target) target.focus();
  if (next) location.assign(next);
});

document.addEventListener("visibilitychange", () => {
  arm();
  look();
});

// A page that the browser kept for Back is as old as when it was left.
addEventListener("pageshow", (event) => {
  if (event.persisted) location.reload();
});

begin();
// The page after an answer: say what was done, and put the way onward next in the tab order.
if (byId("verdict")) {
  const said = inbox.querySelector("[role=alert]") ?? byId("verdict");
  setTimeout(() => announce(said.innerText), 100);
  byId("outcome").querySelector("a").focus({ preventScroll: true });
}
look();
