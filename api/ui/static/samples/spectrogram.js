// A mel-scaled spectrogram of an audio file. Its levels are absolute, so any two can be compared by eye.

const [WIDTH, HEIGHT] = [640, 160];
const [QUIET_DB, LOUD_DB] = [-90, -10];
const WINDOW_SECONDS = 0.04;
const COLOURS = [[10, 8, 28], [46, 22, 98], [122, 36, 130], [200, 62, 110], [246, 134, 82], [253, 214, 140], [255, 252, 225]];

const toMel = (hertz) => Math.log1p(hertz / 700);
const toHertz = (mel) => 700 * Math.expm1(mel);

/** The decoder resamples to whatever rate it is given, so it is given the file's own. */
function rateOf(bytes) {
  const isWav = new TextDecoder().decode(bytes.slice(8, 16)) === "WAVEfmt ";
  return isWav ? Math.max(new DataView(bytes).getUint32(24, true), 8000) : 44100;
}

/** In place, for a length that is a power of two. */
function fft(real, imaginary, cosines, sines) {
  const size = real.length;
  for (let i = 1, j = 0; i < size; i++) {
    let bit = size >> 1;
    for (; j & bit; bit >>= 1) j ^= bit;
    j ^= bit;
    if (i < j) [real[i], real[j]] = [real[j], real[i]]; // the imaginary parts are still zero
  }
  for (let half = 1; half < size; half *= 2) {
    const stride = size / (2 * half);
    for (let start = 0; start < size; start += 2 * half) {
      for (let k = 0, a = start, b = start + half; k < half; k++, a++, b++) {
        const x = real[b] * cosines[k * stride] + imaginary[b] * sines[k * stride];
        const y = imaginary[b] * cosines[k * stride] - real[b] * sines[k * stride];
        real[b] = real[a] - x;
        imaginary[b] = imaginary[a] - y;
        real[a] += x;
        imaginary[a] += y;
      }
    }
  }
}

function paint(pixels, offset, decibels) {
  const level = Math.min(Math.max((decibels - QUIET_DB) / (LOUD_DB - QUIET_DB), 0), 0.9999) * (COLOURS.length - 1) || 0;
  const [low, high] = [COLOURS[Math.floor(level)], COLOURS[Math.floor(level) + 1]];
  for (let part = 0; part < 3; part++) pixels[offset + part] = low[part] + (level % 1) * (high[part] - low[part]);
  pixels[offset + 3] = 255;
}

function picture(channels, rate) {
  const size = 2 ** Math.round(Math.log2(rate * WINDOW_SECONDS));
  const turn = (wave) => Float32Array.from({ length: size }, (_, n) => wave((2 * Math.PI * n) / size));
  const [cosines, sines] = [turn(Math.cos), turn(Math.sin)];
  const edges = Array.from({ length: HEIGHT + 1 }, (_, row) => Math.round((toHertz((toMel(rate / 2) * row) / HEIGHT) * size) / rate));
  const [real, imaginary] = [new Float32Array(size), new Float32Array(size)];
  const image = new ImageData(WIDTH, HEIGHT);
  for (let column = 0; column < WIDTH; column++) {
    const start = Math.round(((column + 0.5) * channels[0].length) / WIDTH - size / 2);
    real.fill(0);
    imaginary.fill(0);
    for (const samples of channels) {
      // A Hann window, scaled so that a full-scale sine reads 0 dB.
      for (let n = Math.max(-start, 0); n < size && start + n < samples.length; n++) real[n] += (samples[start + n] * 2 * (1 - cosines[n])) / size / channels.length;
    }
    fft(real, imaginary, cosines, sines);
    for (let row = 0; row < HEIGHT; row++) {
      let power = 0;
      for (let bin = edges[row]; bin <= Math.max(edges[row + 1] - 1, edges[row]); bin++) power = Math.max(power, real[bin] ** 2 + imaginary[bin] ** 2);
      paint(image.data, 4 * ((HEIGHT - 1 - row) * WIDTH + column), 10 * Math.log10(power));
    }
  }
  return image;
}

/** Returns the sound's length, and labels for the frequency axis with their heights from 0 to 1. */
export async function drawSpectrogram(canvas, bytes, signal) {
  const rate = rateOf(bytes);
  const sound = await new OfflineAudioContext(1, 1, rate).decodeAudioData(bytes);
  signal.throwIfAborted();
  const channels = Array.from({ length: sound.numberOfChannels }, (_, index) => sound.getChannelData(index));
  Object.assign(canvas, { width: WIDTH, height: HEIGHT }).getContext("2d").putImageData(picture(channels, rate), 0, 0);
  const axis = [250, 1000, 4000, 12000].map((hertz) => ({ label: hertz < 1000 ? `${hertz} Hz` : `${hertz / 1000} kHz`, height: toMel(hertz) / toMel(rate / 2) }));
  return { seconds: sound.duration, axis: axis.filter(({ height }) => height < 0.93) };
}
