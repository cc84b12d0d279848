/** Asks the API server whether a credential has the rights of some roles. */
import type { KubeObject } from '../api/object.ts';
import type { Rule } from '../api/rbac.ts';
import type { KubeClient } from './client.ts';

interface Right {
  verb: string;
  group: string;
  resource: string;
  subresource?: string;
  name?: string;
  namespace?: string;
}

const REVIEW = { apiVersion: 'authorization.k8s.io/v1', kind: 'SelfSubjectAccessReview' };

/** In words, such as `patch pxes/status in pxelet`. Objects without rules are passed over. */
export async function missingRights(client: KubeClient, roles: KubeObject[]): Promise<string[]> {
  const missing = await Promise.all(
    roles.flatMap(rightsOf).map(async (right) => {
      const { status } = await client.request<{ status: { allowed: boolean } }>(
        'POST',
        `/apis/${REVIEW.apiVersion}/selfsubjectaccessreviews`,
        { ...REVIEW, spec: { resourceAttributes: right } },
      );
      const { verb, resource, subresource, namespace } = right;
      return status.allowed
        ? []
        : `${verb} ${resource}${subresource ? `/${subresource}` : ''}${namespace ? ` in ${namespace}` : ''}`;
    }),
  );
  return [...new Set(missing.flat())];
}

function rightsOf({ rules = [], metadata: { namespace } }: KubeObject): Right[] {
  return (rules as Rule[]).flatMap(
    ({ apiGroups: [group = ''], resources, resourceNames = [undefined], verbs }) =>
      resources.flatMap((path) => {
        const [resource = '', subresource] = path.split('/');
        return resourceNames.flatMap((name) =>
          verbs.map((verb) => ({ verb, group, resource, subresource, name, namespace })),
        );
      }),
  );
}
