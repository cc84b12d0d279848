import { formatProblem } from '../../../../agent/lib/input/problems.ts';
import { previewObjects } from '../../../../agent/site/edits/render.ts';

/** The objects that `pxelet render` prints for these documents. Throws if it refuses them. */
export function preview(...documents: object[]) {
  const { objects, findings } = previewObjects(documents);
  if (findings.length) throw new Error(findings.map(formatProblem).join('\n'));
  return objects;
}
