// Polls the device for the camera's state, and marks the image as stale as soon as responses stop.
import { buildCameraUrl, getElement } from "./common.js";
import { getTapPoint, isDrawing, setCropBox, setZones } from "./zones.js";

const POLL_DELAY_MS = 200;
const POLL_TIMEOUT_MS = 15000;
const STATUS_REFRESH_INTERVAL_MS = 500;
const NO_RESPONSE_STATUS = { level: "bad", label: "unknown", message: "The device does not answer." };
const STARTING_STATUS = { level: "warn", message: "Starting the camera…" };
const { camera: selectedCamera, staleTimeoutS } = getElement("preview").dataset;

let cameraStatuses = [];
let lastPollStartMs = performance.now(); // of the last successful poll, to which the ages in its response refer
let imageVersion = "";
let cropCentre = [0.5, 0.5];
let bestSharpness = 0;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // a screen reader would repeat it
}

function renderStatuses() {
  const elapsedS = (performance.now() - lastPollStartMs) / 1000;
  const applyTimeout = (status) => (elapsedS > staleTimeoutS ? { ...status, ...NO_RESPONSE_STATUS } : status);
  const getAgeS = (status) => (status.age_s == null ? null : Math.floor(status.age_s + elapsedS));

  document.querySelectorAll("nav .tag").forEach((tag, index) => {
    if (!cameraStatuses[index]) return;
    const status = applyTimeout(cameraStatuses[index]);
    tag.className = `tag ${status.level}`;
    setText(tag, getAgeS(status) > staleTimeoutS ? `${status.label}, ${getAgeS(status)} s` : status.label);
  });

  const selected = applyTimeout(cameraStatuses.find((status) => status.name === selectedCamera) ?? STARTING_STATUS);
  getElement("status").className = selected.level;
  setText(getElement("status-message"), selected.message);
  const fileSourceText = imageVersion ? "From a file, not a live view" : "";
  const ageS = getAgeS(selected);
  setText(getElement("age"), ageS === null ? fileSourceText : `This picture is ${ageS} s old`);
  getElement("preview").classList.toggle("stale", !["usable", "unusable"].includes(selected.label));
}

function renderFrame(state) {
  imageVersion = state.version;
  bestSharpness = Math.max(bestSharpness, state.sharpness);
  getElement("image").src = state.image;
  getElement("crop").src = state.crop;
  setCropBox(state.crop_box);
  const scaleText = state.crop_scale === 1 ? "At full size" : `At ${Math.round(100 * state.crop_scale)}%`;
  getElement("crop-text").textContent = `${scaleText}, as the model sees it. Tap the picture to move it.`;
  getElement("summary").textContent = state.summary;
  getElement("focus").value = state.sharpness;
  getElement("focus-text").textContent = `${state.sharpness.toFixed(2)}, best so far ${bestSharpness.toFixed(2)}`;
  getElement("exposure").value = state.highlight_level;
  getElement("exposure-text").textContent = `${state.highlight_level} of 255, ${state.clipped_percent}% burnt out`;
  getElement("frame").hidden = false;
  getElement("metrics").hidden = false;
  getElement("draw").disabled = false;
}

async function pollState() {
  const startMs = performance.now();
  const url = buildCameraUrl("/state", { version: imageVersion, x: cropCentre[0], y: cropCentre[1] });
  const response = await fetch(url, { cache: "no-store", signal: AbortSignal.timeout(POLL_TIMEOUT_MS) });
  const state = await response.json();
  cameraStatuses = state.cameras;
  lastPollStartMs = startMs;
  if (state.image) renderFrame(state);
  setZones(state.zones);
  getElement("restart").hidden = !state.restart_needed;
}

async function runPollLoop() {
  // A failed poll needs no handling: the last response becomes stale, and `renderStatuses` reports that.
  if (!document.hidden) await pollState().catch(() => {});
  renderStatuses();
  setTimeout(runPollLoop, POLL_DELAY_MS);
}

getElement("overlay").addEventListener("click", (event) => {
  if (!isDrawing()) cropCentre = getTapPoint(event);
});
setInterval(renderStatuses, STATUS_REFRESH_INTERVAL_MS);
runPollLoop();
