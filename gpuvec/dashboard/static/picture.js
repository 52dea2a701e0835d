// The page as a PNG. A browser only draws elements onto a canvas as part of an SVG image, which must hold all that they need.

import { html, svg } from "./dom.js";

const MOST_PIXELS = 16_000; // of a side, for a canvas
const NOT_IN_XML = /[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g;

export async function pictureOfPage() {
  const { offsetWidth: width, offsetHeight: height } = document.body;
  const rules = [...document.styleSheets].flatMap(({ cssRules }) => [...cssRules].map(({ cssText }) => cssText));
  const inner = svg("foreignObject", { width, height }, html("style", {}, rules.join("\n")), stillCopy(document.body));
  const text = new XMLSerializer().serializeToString(svg("svg", { width, height }, inner));
  const image = new Image();
  image.src = `data:image/svg+xml,${encodeURIComponent(text.toWellFormed().replace(NOT_IN_XML, "\ufffd"))}`;
  await image.decode();

  const scale = Math.min(2, MOST_PIXELS / height);
  const canvas = html("canvas", { width: Math.floor(width * scale), height: Math.floor(height * scale) });
  const context = canvas.getContext("2d");
  context.fillStyle = getComputedStyle(document.documentElement).backgroundColor;
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve));
}

// What canvases and controls show is not in their markup, so the copy puts it there.
function stillCopy(body) {
  const copy = body.cloneNode(true);
  const each = (selector, fix) => {
    const copies = copy.querySelectorAll(selector);
    body.querySelectorAll(selector).forEach((original, i) => fix(original, copies[i]));
  };
  each("option", ({ selected }, twin) => twin.toggleAttribute("selected", selected));
  each("input", ({ value, checked }, twin) => {
    twin.setAttribute("value", value);
    twin.toggleAttribute("checked", checked);
  });
  each("canvas", (canvas, twin) => {
    const style = { display: "block", width: `${canvas.clientWidth}px`, height: `${canvas.clientHeight}px` };
    twin.replaceWith(html("img", { src: canvas.toDataURL(), style }));
  });
  copy.querySelectorAll("noscript, #tip").forEach((element) => element.remove());
  return copy;
}
