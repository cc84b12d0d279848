/**
 * What someone at the hub wants to read from a site's agent. A further watch would cost an idle site half a megabyte a
 * day, so the site looks for questions only when an annotation on one of its PXEs changes.
 */
import * as z from 'zod';
import { defineCrd } from './crd.ts';
import { LIMITS } from './limits.ts';
import { API_VERSION, GROUP } from './names.ts';
import type { KubeObject } from './object.ts';

export const QUESTIONS = { apiVersion: API_VERSION, kind: 'PXEQuestion' };

/** On a PXE at the hub: the name of the site's newest question. */
export const QUESTION_ANNOTATION = `${GROUP}/question`;

export const question = z.strictObject({
  about: z.enum(['journal', 'steps', 'history']).describe('For "pxelet logs", "events" or "history".'),
  name: z
    .string()
    .max(253)
    .optional()
    .describe('The machine or the PXE. Absent: the agent, or all machines.'),
  lines: z.int().min(1).max(LIMITS.journalLines).optional().describe('How many lines of a journal.'),
  revision: z.int().min(1).optional().describe('The revision whose spec is wanted.'),
});
export type Question = z.output<typeof question>;

const answer = z.strictObject({
  result: z.string().optional().describe('The answer, as JSON.'),
  error: z.string().optional().describe('The error, if there is no result.'),
});
export type Answer = z.output<typeof answer>;

/** The site has not answered at all. */
export class NoAnswerError extends Error {}

export function questionCrd(): KubeObject {
  return defineCrd({
    kind: QUESTIONS.kind,
    description: "A command's question to a site. It changes nothing there, and is deleted once it is read.",
    scope: 'Namespaced',
    spec: question.describe('The question.'),
    status: answer.describe("What the site's agent answers."),
    statusSubresource: false,
    columns: [{ name: 'About', jsonPath: '.spec.about' }],
  });
}
