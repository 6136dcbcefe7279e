// Loads plotly.js, which is large, when a chart first needs it.

import { Unreachable } from "../api.js";
import { element } from "../dom.js";

let loading;

export function loadPlotly() {
  loading ??= new Promise((onload, reject) => {
    const onerror = () => {
      loading = null;
      reject(new Unreachable("plotly.js could not be loaded"));
    };
    document.head.append(element("script", { src: document.querySelector("meta[name=plotly]").content, onload, onerror }));
  });
  return loading;
}
