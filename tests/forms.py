def admin_form(client, url):
    """Returns what a browser would post from an admin page that nobody has edited."""
    context = client.get(url).context
    forms = [context["adminform"].form]
    for inline in context["inline_admin_formsets"]:
        forms += [inline.formset.management_form, *inline.formset.forms]
    values = {field.html_name: field.value() for form in forms for field in form}
    values |= {
        field.html_initial_name: field.value()
        for form in forms
        for field in form
        if field.field.show_hidden_initial
    }
    return {
        name: value for name, value in values.items() if value is not None and value is not False
    }
