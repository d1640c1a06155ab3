// The top level of an input schema, as a list that a table or a form can show.

import { isObject } from "../../core/json.js";

const objectOr = (value) => (isObject(value) ? value : {});

/** Looks through a local reference, and through the `anyOf` that makes a value optional. */
function plain(given, root, depth = 0) {
  const { $ref, ...schema } = objectOr(given);
  const options = (schema.anyOf ?? schema.oneOf)?.filter?.((each) => each?.type !== "null");
  const target = $ref?.startsWith?.("#/")
    ? $ref
        .split("/")
        .slice(1)
        .reduce((node, key) => node?.[key], root)
    : options?.length === 1 && options[0];
  return target && depth < 8 ? { ...plain(target, root, depth + 1), ...schema } : schema;
}

export function parameters(root) {
  const { properties, required } = plain(root, root);
  return Object.entries(objectOr(properties)).map(([name, given]) => {
    const schema = plain(given, root);
    const types = [schema.type ?? []].flat().filter((type) => type !== "null");
    return {
      name,
      type: types.join(" or ") || (schema.enum ? "choice" : "any"),
      choices: schema.enum ?? (types.join() === "boolean" ? [true, false] : null),
      isRequired: Array.isArray(required) && required.includes(name),
      isSecret: schema.writeOnly === true || schema.format === "password",
      description: schema.description ?? "",
      usual: JSON.stringify(schema.default),
    };
  });
}
