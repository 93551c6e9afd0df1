// Draws the zones over the image, and lets the user add and remove them. Points are normalized to 0 to 1.
import { buildCameraUrl, getElement } from "./common.js";

const SAVE_TIMEOUT_MS = 15000;
// A tap this close to a vertex is a double tap, or closes the polygon.
const SNAP_DISTANCE_PX = 12;
const overlay = getElement("overlay");

let zones = null;
let cropBox = null;
let draftVertices = null; // null unless a zone is being drawn

export const isDrawing = () => draftVertices !== null;

export function getTapPoint({ clientX, clientY }) {
  const { left, top, width, height } = overlay.getBoundingClientRect();
  // A finger cannot hit the border exactly, so a tap near it snaps to it.
  const normalizeOffset = (offset, length) => {
    if (offset < SNAP_DISTANCE_PX) return 0;
    return offset > length - SNAP_DISTANCE_PX ? 1 : Number((offset / length).toFixed(3));
  };
  return [normalizeOffset(clientX - left, width), normalizeOffset(clientY - top, height)];
}

export function setZones(newZones) {
  if (JSON.stringify(newZones) === JSON.stringify(zones)) return;
  zones = newZones;
  const rows = zones.map(createZoneRow);
  if (zones.every((zone) => zone.ignore)) {
    rows.push(createHtmlElement("li", zones.length ? "All the rest is watched." : "The whole picture is watched."));
  }
  getElement("zones").replaceChildren(...rows);
  renderOverlay();
}

export function setCropBox(box) {
  cropBox = box;
  renderOverlay();
}

function createHtmlElement(tag, text) {
  return Object.assign(document.createElement(tag), { textContent: text });
}

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const toPixels = ([x, y]) => [x * overlay.clientWidth, y * overlay.clientHeight];
const getRectangleVertices = ([x1, y1], [x2, y2]) => [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];

function createPolygon(vertices, attributes) {
  return createSvgElement("polygon", { points: vertices.map(toPixels).join(" "), ...attributes });
}

// As in the daemon: ignored zones take precedence, and if any zone is monitored, nothing outside the zones is.
function createUnmonitoredShade() {
  const monitoredZones = zones.filter((zone) => !zone.ignore);
  const frameVertices = getRectangleVertices([0, 0], [1, 1]);
  const mask = createSvgElement(
    "mask",
    { id: "unmonitored" },
    createPolygon(frameVertices, { fill: monitoredZones.length ? "white" : "black" }),
    ...monitoredZones.map((zone) => createPolygon(zone.polygon, { fill: "black" })),
    ...zones.filter((zone) => zone.ignore).map((zone) => createPolygon(zone.polygon, { fill: "white" })),
  );
  return [mask, createPolygon(frameVertices, { class: "shade", mask: "url(#unmonitored)" })];
}

function createZoneShapes(zone) {
  const vertices = zone.polygon.map(toPixels);
  const [x, y] = [0, 1].map((axis) => vertices.reduce((sum, vertex) => sum + vertex[axis], 0) / vertices.length);
  return [createPolygon(zone.polygon, { class: "zone" }), createSvgElement("text", { x, y }, zone.name)];
}

function renderOverlay() {
  if (!zones) return;
  const shapes = [...createUnmonitoredShade(), ...zones.flatMap(createZoneShapes)];
  if (isDrawing()) {
    const vertices = draftVertices.length === 2 ? getRectangleVertices(...draftVertices) : draftVertices;
    shapes.push(createPolygon(vertices, { class: "draft" }));
    shapes.push(...draftVertices.map(toPixels).map(([cx, cy]) => createSvgElement("circle", { cx, cy, r: 6 })));
  } else if (cropBox) {
    shapes.push(createPolygon(getRectangleVertices(cropBox.slice(0, 2), cropBox.slice(2)), { class: "crop" }));
  }
  overlay.replaceChildren(...shapes);
}

function setDraft(vertices) {
  draftVertices = vertices;
  getElement("editor").hidden = !isDrawing();
  getElement("editor-error").textContent = "";
  if (isDrawing()) {
    getElement("hint").textContent = `Tap two opposite corners, or each corner in turn. ${vertices.length} so far.`;
    getElement("save").disabled = vertices.length < 2;
    getElement("undo").disabled = vertices.length < 1;
  }
  renderOverlay();
}

// Returns the error message, or "" on success.
async function postJson(url, body) {
  const headers = { "Content-Type": "application/json" };
  try {
    const signal = AbortSignal.timeout(SAVE_TIMEOUT_MS);
    const response = await fetch(url, { method: "POST", headers, body: JSON.stringify(body), signal });
    return (await response.json()).error ?? "";
  } catch {
    return "The device does not answer. Try again.";
  }
}

function createZoneRow(zone) {
  const removeButton = createHtmlElement("button", "Remove");
  removeButton.addEventListener("click", async () => {
    if (!confirm(`Remove the zone ${zone.name}?`)) return;
    getElement("list-error").textContent = await postJson(buildCameraUrl("/zones/remove", { name: zone.name }), {});
  });
  const row = createHtmlElement("li", "");
  row.append(createHtmlElement("span", `${zone.name}: ${zone.ignore ? "ignored" : "watched"}`), removeButton);
  return row;
}

overlay.addEventListener("click", (event) => {
  if (!isDrawing()) return;
  const point = getTapPoint(event);
  const [x, y] = toPixels(point);
  const isNewVertex = draftVertices.map(toPixels).every(([cx, cy]) => Math.hypot(cx - x, cy - y) > SNAP_DISTANCE_PX);
  if (isNewVertex) setDraft([...draftVertices, point]);
});

getElement("draw").addEventListener("click", () => {
  getElement("editor").reset();
  setDraft([]);
  getElement("panel").scrollTo(0, 0);
  scrollTo(0, 0);
});
getElement("undo").addEventListener("click", () => setDraft(draftVertices.slice(0, -1)));
getElement("cancel").addEventListener("click", () => setDraft(null));

getElement("editor").addEventListener("submit", async (event) => {
  event.preventDefault();
  getElement("save").disabled = true;
  const zone = {
    name: getElement("zone-name").value.trim(),
    points: draftVertices,
    ignore: getElement("zone-ignore").checked,
  };
  const error = await postJson(buildCameraUrl("/zones/add"), zone);
  setDraft(error ? draftVertices : null);
  getElement("editor-error").textContent = error;
});

new ResizeObserver(renderOverlay).observe(overlay);
