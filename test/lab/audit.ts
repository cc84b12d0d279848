import { readFileSync } from 'node:fs';

export interface ApiRequest {
  user: string;
  verb: string;
  uri: string;
  resource?: string;
  subresource?: string;
  namespace?: string;
  name?: string;
  code?: number;
}

export const AUDIT_POLICY = {
  apiVersion: 'audit.k8s.io/v1',
  kind: 'Policy',
  omitStages: ['RequestReceived'],
  rules: [{ level: 'None', users: ['system:apiserver', 'controller-manager'] }, { level: 'Metadata' }],
};

export function isWrite({ verb, uri }: ApiRequest): boolean {
  return !['get', 'list', 'watch'].includes(verb) && !uri.includes('dryRun=');
}

export function readAuditLog(file: string): ApiRequest[] {
  // A watch is logged at its start and at its end, under one id.
  const requests = new Map<string, ApiRequest>();
  for (const line of readFileSync(file, 'utf8').split('\n').slice(0, -1)) {
    const { auditID, user, verb, requestURI: uri, objectRef, responseStatus } = JSON.parse(line);
    const { resource, subresource, namespace, name } = objectRef ?? {};
    const code = responseStatus?.code;
    requests.set(auditID, { user: user.username, verb, uri, resource, subresource, namespace, name, code });
  }
  return [...requests.values()];
}
