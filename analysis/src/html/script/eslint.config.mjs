// `make test-tools` runs it, with the packages in the cache.
import { createRequire } from "node:module";

const js = createRequire("/cache/node/")("@eslint/js");

export default [
  js.configs.recommended,
  {
    files: ["*.js"],
    languageOptions: { sourceType: "script" },
    rules: {
      // The files are one script, and the type check knows which names they share.
      "no-undef": "off",
      "no-unused-vars": ["error", { vars: "local" }],
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }))],
      "no-var": "error",
      "prefer-const": "error",
      eqeqeq: "error",
    },
  },
];
