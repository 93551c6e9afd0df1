export const getElement = (id) => document.getElementById(id);

// Built from the origin, since `fetch` rejects a URL that inherits credentials from the page's own.
export function buildCameraUrl(path, parameters = {}) {
  const query = new URLSearchParams({ camera: getElement("preview").dataset.camera, ...parameters });
  return `${location.origin}${path}?${query}`;
}
