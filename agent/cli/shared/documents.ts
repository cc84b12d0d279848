import { realpathSync, statSync } from 'node:fs';
import type { Document } from '../../lib/input/documents.ts';
import { readDocuments } from '../../lib/input/files.ts';
import type { ApplyReply, ApplyRequest } from '../../site/edits/apply.ts';
import type { Finding } from '../../site/edits/resources.ts';
import type { Caller } from './client.ts';
import { warn } from './output.ts';

export async function readAll(targets: string[]): Promise<Document[]> {
  const documents: Document[] = [];
  for (const target of targets) documents.push(...(await readDocuments(target)));
  if (documents.length === 0) throw new Error(`${targets.join(', ')}: no YAML or JSON document was found`);
  return documents;
}

/** Users' documents are at fault. Each line of the message is `FILE:LINE: FIELD: CAUSE`. */
export class FindingsError extends Error {}

export function refuseFindings(documents: Document[], findings: Finding[]): void {
  if (findings.length === 0) return;
  throw new FindingsError(
    findings.map((finding) => documents[finding.document]?.explain(finding)).join('\n'),
  );
}

export function printWarnings(documents: Document[], warnings: Finding[] = []): void {
  for (const finding of warnings) warn(`warning: ${documents[finding.document]?.explain(finding)}`);
}

export async function submit(
  client: Caller,
  documents: Document[],
  options: Omit<ApplyRequest, 'documents' | 'files'> = {},
): Promise<ApplyReply> {
  const reply = await client.call('apply', {
    ...options,
    documents: documents.map(({ value }) => value),
    files: documents.map(({ file }) => realPathOf(file)),
  });
  refuseFindings(documents, reply.findings);
  if (!reply.question) printWarnings(documents, reply.warnings);
  return reply;
}

/** Empty for a pipe, whose name says nothing of what came through it. */
const realPathOf = (file: string): string =>
  statSync(file, { throwIfNoEntry: false })?.isFile() ? realpathSync(file) : '';
