// The lesson's place in the page. Its code and recordings are fetched when someone first opens it.

import { onView } from "./views.js";

/** @import { Example, Widget } from "./catalogue.js" */

/** @param {Widget<{examples: Example[]}>} widget */
export function mount({ element, props }) {
  let isOpened = false;
  onView(async ({ lesson }) => {
    if (lesson === null || isOpened) return;
    isOpened = true;
    const { createLesson } = await import("../lesson/lesson.js");
    createLesson(element, props.examples);
  });
}
