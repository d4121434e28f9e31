import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: ["error", "always", { null: "ignore" }],
      "prefer-const": ["error", { destructuring: "all" }],
      "no-eval": "error",
      // Text from users and models must never be parsed as markup.
      "no-restricted-properties": ["error", { property: "innerHTML" }, { property: "insertAdjacentHTML" }],
    },
  },
  {
    // export/loader.js gives the offline page these two forms of import, and no others.
    files: ["assets/player/**/*.js"],
    rules: {
      "no-restricted-syntax": [
        "error",
        {
          selector: "ImportDeclaration:matches([specifiers.length=0], :not([source.value=/^\\.\\.?\\x2f\\w/]))",
          message: 'Import names from "./PATH" or "../PATH".',
        },
      ],
    },
  },
];
