// Line icons on a 16-pixel grid.

import { h } from "./dom.js";

const PATHS = {
  play: "M5 3v10l8-5z",
  pause: "M5.5 3v10M10.5 3v10",
  stop: "M4 4h8v8H4z",
  fork: "M4.5 2v12M4.5 11c0-4 7-1.5 7-6V2M9.5 4l2-2 2 2",
  gauge: "M2.5 12a6 6 0 1 1 11 0M8 10l2.5-4",
  edit: "M3 13l.7-3 7.3-7.3 2.3 2.3-7.3 7.3z",
  copy: "M6 6h7v7H6zM10 3.5V3H3v7h.5",
  bin: "M3 4.5h10M6.5 4.5v-2h3v2M4.5 4.5l.5 9h6l.5-9",
  plus: "M8 3v10M3 8h10",
  close: "M4 4l8 8M12 4l-8 8",
  download: "M8 2.5v8M4.5 7L8 10.5 11.5 7M3 13.5h10",
  widen: "M9.5 3H13v3.5M13 3L9.5 6.5M6.5 13H3V9.5M3 13l3.5-3.5",
  pin: "M5.5 2.5h5M6.5 2.5v4L4 9.5h8l-2.5-3v-4M8 9.5V14",
  curves: "M2 3c3 0 3 9 12 9M2 8c4 0 5-3 12-3",
  auto: "M8 2.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11v11M8 5l3.5-1M8 8l5-1.5M8 11l5-1.5",
  light: "M8 5.5a2.5 2.5 0 1 0 .01 0M8 1.5V3M8 13v1.5M1.5 8H3M13 8h1.5M3.4 3.4l1 1M11.6 11.6l1 1M3.4 12.6l1-1M11.6 4.4l1-1",
  dark: "M13.5 9.5A5.7 5.7 0 1 1 6.5 2.5a5 5 0 0 0 7 7z",
  keys: "M1.5 4h13v8h-13zM4.5 6.7h.01M8 6.7h.01M11.5 6.7h.01M5 9.5h6",
  leave: "M6.5 3H3v10h3.5M7 8h6.5M11 5.5L13.5 8 11 10.5",
  reverse: "M5 3v10M2.5 10.5L5 13l2.5-2.5M11 13V3M8.5 5.5L11 3l2.5 2.5",
  promote: "M8 13.5V5M4.5 8.5L8 5l3.5 3.5M3 2.5h10",
};

export const icon = (name) => h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
