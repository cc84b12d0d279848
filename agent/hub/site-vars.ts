/** A site's own vars, from `hub enroll --var`. Each is an annotation of its namespace, which the site cannot change. */
import { LIMITS } from '../api/limits.ts';
import { VAR_ANNOTATION_PREFIX } from '../api/names.ts';
import type { Metadata } from '../api/object.ts';

export type SiteVars = Record<string, string>;

/** It must be the name of an annotation, and `{{ vars.KEY }}` must read it. */
const KEY = /^[A-Za-z]([\w-]{0,61}[A-Za-z0-9])?$/;

export const siteVarsOf = ({ annotations = {} }: Pick<Metadata, 'annotations'>): SiteVars =>
  Object.fromEntries(
    Object.entries(annotations).flatMap(([key, value]) =>
      key.startsWith(VAR_ANNOTATION_PREFIX) ? [[key.slice(VAR_ANNOTATION_PREFIX.length), value]] : [],
    ),
  );

export const annotationsOf = (vars: SiteVars): Record<string, string> =>
  Object.fromEntries(Object.entries(vars).map(([key, value]) => [VAR_ANNOTATION_PREFIX + key, value]));

export function checkSiteVars(vars: SiteVars): void {
  if (Object.keys(vars).length > LIMITS.siteVars)
    throw new Error(`a site can have at most ${LIMITS.siteVars} vars`);
  for (const [key, value] of Object.entries(vars)) {
    if (!KEY.test(key))
      throw new Error(
        `${JSON.stringify(key)} cannot name a var: use up to 63 letters, digits, "_" and "-", with a letter first and a letter or digit last`,
      );
    if (Buffer.byteLength(value) > LIMITS.siteVarBytes)
      throw new Error(`the var ${key} is longer than the limit of ${LIMITS.siteVarBytes} bytes`);
  }
}
