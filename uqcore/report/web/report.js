"use strict";

// A folded section opens when it is linked to, and all of them for printing.
function reveal() {
  const target = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (target && target.tagName === "DETAILS") target.open = true;
}
addEventListener("hashchange", reveal);
reveal();
let folded = [];
addEventListener("beforeprint", () => {
  folded = [...document.querySelectorAll("details:not([open])")];
  for (const details of folded) details.open = true;
});
addEventListener("afterprint", () => {
  for (const details of folded) details.open = false;
});

// A figure is saved as one SVG file, with its panels and key placed as they are on the page.
function asOneImage(figure) {
  const images = [...figure.querySelectorAll("img")];
  const boxes = images.map((image) => image.getBoundingClientRect());
  const left = Math.min(...boxes.map((box) => box.left));
  const top = Math.min(...boxes.map((box) => box.top));
  const whole = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  whole.setAttribute("width", Math.max(...boxes.map((box) => box.right)) - left);
  whole.setAttribute("height", Math.max(...boxes.map((box) => box.bottom)) - top);
  images.forEach((image, i) => {
    const bytes = Uint8Array.from(atob(image.src.split(",")[1]), (c) => c.charCodeAt(0));
    const text = new TextDecoder().decode(bytes);
    const part = new DOMParser().parseFromString(text, "image/svg+xml").documentElement;
    const { x, y, width, height } = boxes[i];
    const place = { x: x - left, y: y - top, width, height };
    for (const [name, value] of Object.entries(place)) part.setAttribute(name, value);
    whole.append(part);
  });
  return new XMLSerializer().serializeToString(whole);
}
for (const button of document.querySelectorAll("figure button.save")) {
  button.hidden = false;
  button.addEventListener("click", () => {
    const figure = button.closest("figure");
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob([asOneImage(figure)], { type: "image/svg+xml" }));
    link.download = `${figure.dataset.name}.svg`;
    link.click();
  });
}
