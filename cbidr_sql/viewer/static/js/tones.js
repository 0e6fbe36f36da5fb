// Windowing. A window is the values that show as black and as white; in an inverted image, black is the greater.

const ARRAYS = { int16: Int16Array, uint16: Uint16Array, float32: Float32Array };

/** Widths and levels, in Hounsfield units. */
export const CT_PRESETS = {
  Lung: [1500, -600],
  "Soft tissue": [400, 40],
  Bone: [1800, 400],
  Brain: [80, 40],
  Liver: [150, 60],
};

function decodeValues({ type, data }) {
  const text = atob(data);
  const bytes = new Uint8Array(text.length);
  for (let n = 0; n < text.length; n++) bytes[n] = text.charCodeAt(n);
  return new ARRAYS[type](bytes.buffer);
}

export class Tones {
  static async of(picture) {
    const image = new Image();
    image.src = picture.image;
    await image.decode();
    return new Tones(image, picture.values);
  }

  constructor(image, values) {
    this.image = image;
    this.values = values && decodeValues(values);
    const [black, white] = values ? [values.black, values.white] : [0, 255];
    this.isInverted = white < black;
    this.own = { width: Math.abs(white - black) || 1, level: (black + white) / 2 };
  }

  /** The image's own tones, as RGBA. */
  get stored() {
    if (!this.rgba) {
      const context = new OffscreenCanvas(this.image.width, this.image.height).getContext("2d");
      context.drawImage(this.image, 0, 0);
      this.rgba = context.getImageData(0, 0, this.image.width, this.image.height).data;
    }
    return this.rgba;
  }

  /** At shares of the width and height: one physical value, or a colour's three. */
  valuesAt(x, y) {
    const pixel = Math.floor(y * this.image.height) * this.image.width + Math.floor(x * this.image.width);
    if (this.values) return [this.values[pixel]];
    const colour = [...this.stored.subarray(4 * pixel, 4 * pixel + 3)];
    return new Set(colour).size === 1 ? [colour[0]] : colour;
  }

  /** Without a `{ width, level }`, as the file asks to be shown. */
  paint(canvas, window) {
    const { width, height } = this.image;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    if (!window) return context.drawImage(this.image, 0, 0);

    const slope = ((this.isInverted ? -1 : 1) * 255) / window.width;
    const offset = 127.5 - slope * window.level;
    const target = context.createImageData(width, height);
    const [tones, source] = [target.data, this.values ?? this.stored]; // `tones` clamps and rounds
    if (this.values) {
      for (let pixel = 0, n = 0; pixel < source.length; pixel++, n += 4) {
        tones[n] = tones[n + 1] = tones[n + 2] = slope * source[pixel] + offset;
        tones[n + 3] = 255;
      }
    } else {
      for (let n = 0; n < source.length; n++) tones[n] = n % 4 === 3 ? 255 : slope * source[n] + offset;
    }
    context.putImageData(target, 0, 0);
  }
}
