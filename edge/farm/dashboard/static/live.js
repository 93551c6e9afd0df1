// Refreshes the page when its content changes, and submits its forms without navigating.
//
// Data attributes:
//   main    data-version          The content version that was rendered. An empty value disables polling.
//   form    data-confirm          A question to confirm before submitting.
//   form    data-undo-value       The button value that reverts the submission.
//   button  data-success-message  The toast to show after saving.
//   button  data-next-field       The id of the field to focus after saving.
//   field   data-dirty            Set here on a field with unsaved input, which a refresh preserves.
const POLL_INTERVAL_MS = 300;
const SAVE_TIMEOUT_MS = 15000;
const TOAST_DURATION_MS = 12000;
// A focused field defers refreshes until it has been idle for this long.
const INPUT_IDLE_TIMEOUT_MS = 20000;
// A second tap within this time and distance is a double tap, even if another element has moved there.
const DOUBLE_TAP_MS = 1000;
const DOUBLE_TAP_PX = 32;
const ROW_SELECTOR = ".card, .events li";

const main = document.querySelector("main");
const toast = document.getElementById("toast");
const undoButton = document.getElementById("undo");
let isPointerDown = false;
let inputDeadlineMs = 0;
let lastTap = null;
let lastSubmitTap = null;
let toastTimer;
let latestRefreshId = 0;

const parseHtml = (html) => new DOMParser().parseFromString(html, "text/html");

async function fetchText(url) {
  const response = await fetch(url, { cache: "no-store" });
  if (!response.ok) throw new Error(response.statusText);
  return response.text();
}

// Replacing a pressed button loses its tap, and replacing a focused field closes a phone's keyboard.
const isUserInteracting = () =>
  isPointerDown || (Date.now() < inputDeadlineMs && document.activeElement.matches("main input, main select"));
const extendInputDeadline = () => (inputDeadlineMs = Date.now() + INPUT_IDLE_TIMEOUT_MS);

async function refreshContent({ force = false } = {}) {
  const refreshId = ++latestRefreshId;
  const html = await fetchText(location.origin + location.pathname + location.search);
  const newMain = parseHtml(html).querySelector("main");
  if (!force && (refreshId !== latestRefreshId || isUserInteracting())) return;
  main.dataset.version = newMain.dataset.version;
  if (newMain.innerHTML !== main.innerHTML) replaceContent(newMain);
}

function replaceContent(newMain) {
  const dirtyFields = [...main.querySelectorAll("input, select")].filter((field) => field.dataset.dirty);
  const focusedElement = main.contains(document.activeElement) ? document.activeElement : null;
  const rowIndex = [...main.querySelectorAll(ROW_SELECTOR)].indexOf(focusedElement?.closest(ROW_SELECTOR));
  main.replaceChildren(...newMain.childNodes);
  for (const field of dirtyFields) document.getElementById(field.id)?.replaceWith(field);
  if (focusedElement) restoreFocus(focusedElement, rowIndex);
}

// If the focused row was removed, focus a link in the next one, so that a repeated Enter submits no verdict.
function restoreFocus(previousElement, rowIndex) {
  const rows = [...main.querySelectorAll(ROW_SELECTOR)];
  const row = rows[Math.min(rowIndex, rows.length - 1)];
  const links = [...(row ?? main).querySelectorAll("a:not([tabindex])")];
  const sameLink = links.find((link) => link.getAttribute("href") === previousElement.getAttribute("href"));
  const target = document.getElementById(previousElement.id) ?? sameLink ?? (row ? links[0] : undoButton);
  target.focus({ preventScroll: true });
}

async function pollVersion() {
  try {
    const hasChanged = !document.hidden && (await fetchText("/version")) !== main.dataset.version;
    if (hasChanged && !isUserInteracting()) await refreshContent();
    document.getElementById("stale").hidden = true;
  } catch {
    document.getElementById("stale").hidden = false;
  }
  setTimeout(pollVersion, POLL_INTERVAL_MS);
}

function showToast(message, { onUndo = null, isError = false } = {}) {
  toast.hidden = false;
  toast.className = isError ? "bad" : "";
  toast.querySelector("p").textContent = message;
  undoButton.hidden = !onUndo;
  undoButton.onclick = onUndo;
  clearTimeout(toastTimer);
  if (isError) return;
  toastTimer = setTimeout(() => (toast.hidden ||= !toast.contains(document.activeElement)), TOAST_DURATION_MS);
}

// Returns whether the server saved the form. If it did not, shows the error.
async function postForm(url, body) {
  let errorMessage;
  try {
    const signal = AbortSignal.timeout(SAVE_TIMEOUT_MS);
    const response = await fetch(url, { method: "POST", body, redirect: "manual", signal });
    if (response.type === "opaqueredirect") return true;
    const errorPage = parseHtml(await response.text());
    errorMessage = errorPage.getElementById("error-message")?.textContent ?? "The dashboard refused it.";
  } catch {
    errorMessage = "The dashboard cannot be reached. Try again.";
  }
  showToast(`Not saved. ${errorMessage}`, { isError: true });
  return false;
}

// A failure is ignored here, because the next poll also fails and reports it.
const refreshAfterSave = () => refreshContent({ force: true }).catch(() => {});

async function submitForm(form, button) {
  const url = form.getAttribute("action");
  const body = new URLSearchParams(new FormData(form));
  if (button.name) body.set(button.name, button.value);
  if (!(await postForm(url, body))) return;
  async function undoSubmission() {
    if (!(await postForm(url, new URLSearchParams({ [button.name]: form.dataset.undoValue })))) return;
    showToast("Undone.");
    await refreshAfterSave();
    document.getElementById(button.id)?.focus();
  }
  showToast(button.dataset.successMessage, { onUndo: "undoValue" in form.dataset ? undoSubmission : null });
  for (const field of form.elements) delete field.dataset.dirty;
  form.reset();
  inputDeadlineMs = 0;
  await refreshAfterSave();
  const nextField = document.getElementById(button.dataset.nextField);
  if (!nextField) return;
  extendInputDeadline();
  nextField.focus();
}

function ignoreDoubleTap(event) {
  // A keyboard click has no position. Repeating it is harmless, since focus never moves to another verdict button.
  lastTap = event.detail ? event : null;
  if (!lastTap || !lastSubmitTap || event.timeStamp - lastSubmitTap.timeStamp > DOUBLE_TAP_MS) return;
  if (Math.hypot(event.clientX - lastSubmitTap.clientX, event.clientY - lastSubmitTap.clientY) > DOUBLE_TAP_PX) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", ignoreDoubleTap, { capture: true });
addEventListener("pointerdown", () => (isPointerDown = true));
for (const type of ["pointerup", "pointercancel"]) {
  addEventListener(type, () => setTimeout(() => (isPointerDown = false)));
}
for (const type of ["pointerdown", "keydown", "input"]) addEventListener(type, extendInputDeadline);
addEventListener("input", (event) => (event.target.dataset.dirty = "true"));
document.getElementById("dismiss").onclick = () => (toast.hidden = true);
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  event.preventDefault();
  lastSubmitTap = lastTap;
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) submitForm(form, event.submitter);
});

if (main.dataset.version) pollVersion();
