// What a browser tab keeps across a reload, Back and a dropped network. Nothing here leaves the browser.
// A browser may refuse storage, in a frame or when it is full. The page then works without it.

import { isEmbedded } from "./link.js";

const KEPT_RACES = 6; // one for each tab that raced lately

/**
 * @param {string} name
 * @returns {any} null if nothing was kept
 */
export function recall(name) {
  try {
    return isEmbedded ? null : JSON.parse(sessionStorage.getItem(`draftrace.${name}`) ?? "null");
  } catch {
    return null;
  }
}

/**
 * @param {string} name
 * @param {unknown} value
 */
export function remember(name, value) {
  try {
    if (!isEmbedded) sessionStorage.setItem(`draftrace.${name}`, JSON.stringify(value));
  } catch {
    // See the top of the file.
  }
}

/**
 * A trace can be far larger than session storage, so it goes to IndexedDB, and the tab keeps its key.
 * @param {object} race
 */
export async function keepRace(race) {
  if (isEmbedded) return;
  try {
    const [races, previous] = [await openRaces(), recall("race")];
    const key = await result(races.add(race));
    remember("race", key);
    const others = (await result(races.getAllKeys())).filter((other) => other !== previous);
    for (const old of [previous, ...others.slice(0, -KEPT_RACES)]) if (old) races.delete(old);
  } catch {
    // See the top of the file.
  }
}

/** @returns {Promise<any>} this tab's last race, or null */
export async function keptRace() {
  try {
    const key = recall("race");
    return (key && (await result((await openRaces()).get(key)))) ?? null;
  } catch {
    return null;
  }
}

async function openRaces() {
  const opening = indexedDB.open("draftrace");
  opening.onupgradeneeded = () => opening.result.createObjectStore("races", { autoIncrement: true });
  return (await result(opening)).transaction("races", "readwrite").objectStore("races");
}

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}
