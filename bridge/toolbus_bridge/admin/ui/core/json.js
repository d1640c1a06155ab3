// JSON whose numbers survive JavaScript, which would round an id such as 9007199254740993.

const isRounded = (value) => Math.abs(value) > Number.MAX_SAFE_INTEGER;

/** With `exact`, all numbers keep their spelling, so that 1.0 is not shown or sent as 1. */
export function parse(text, { exact = false } = {}) {
  return JSON.parse(text, (_key, value, context) => {
    if (typeof value !== "number") return value;
    if (!context && isRounded(value)) throw new Error("This browser is too old for large numbers.");
    const isChanged = context && (exact || isRounded(value)) && String(value) !== context.source;
    return isChanged ? JSON.rawJSON(context.source) : value;
  });
}

export const pretty = (value) => JSON.stringify(value, null, 2) ?? "";

export function isObject(value) {
  const isNumber = JSON.isRawJSON?.(value);
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isNumber;
}
